"""A task is what it asks, not its id or its place in the data."""

import json

from support.project import sloppy

ARMS = {"baseline": {}, "with": {"agent_prompt": "Hint. {problem_statement}"}}


def write_rows(project, numbers, **keys):
    project.write("rows.csv", "question,answer\n" + "".join(f"n={n},{n}\n" for n in numbers))
    project.benchmark(dataset="rows.csv", **keys)


def number_in(request):
    return int(request.prompt.rpartition("=")[2])


def test_identical_tasks_count_as_attempts_of_one(project, model):
    model.script = lambda r: str(number_in(r)) if number_in(r) or "Hint" in r.prompt else "-1"
    write_rows(project, [*range(5)] * 8)
    project.experiment(arms=ARMS)
    result = project.run()
    (comparison,) = result.json["comparisons"]
    assert (comparison["tasks"], comparison["verdict"], comparison["p_value"]) == (
        5,
        "inconclusive",
        1,
    )
    assert len(result.trials()) == 80
    assert "35 tasks, such as q_5, which is q_0 again" in result.text

    sequential = project.run("--until-decided")
    assert (len(sequential.trials()), sequential.json["comparisons"][0]["tasks"]) == (10, 5)


def test_tasks_whose_id_reaches_a_server_are_not_identical(project, command):
    write_rows(project, [1, 1])
    project.experiment(sloppy(env={"CUSTOMER": "{instance_id}"}))
    assert project.run().json["metadata"]["identical_tasks"] == {}


def test_a_baseline_is_paired_by_question_after_a_row_is_inserted(project, model, command):
    model.script = lambda request: str(number_in(request)) if number_in(request) % 2 else "-1"
    write_rows(project, range(1, 21))
    project.experiment()
    project.cli("run", "-o", "before.json")

    write_rows(project, [100, *range(1, 21)], prompt_template="Say it. {question}")
    model.script = lambda r: str(number_in(r)) if number_in(r) % 2 and number_in(r) != 7 else "-1"
    (change,) = project.run("--baseline-results", "before.json").json["regressions"]["arms"]
    assert (change["tasks"], list(change["regressions"]), change["improvements"]) == (
        20,
        ["q_7"],
        [],
    )
    command("compare", "before.json", "out.json", "-o", "changes.json")
    assert json.loads((project.folder / "changes.json").read_bytes())["regressions"]["arms"] == [
        change
    ]

    without_digests = json.loads((project.folder / "before.json").read_bytes())
    del without_digests["metadata"]["row_digests"]
    project.write("older.json", without_digests)
    paid = len(model.requests)
    assert "cannot be paired" in project.run("--baseline-results", "older.json", code=2).stderr
    assert len(model.requests) == paid
