"""The question benchmarks through the command: on real rows, or on our own in the makers' layout."""

import gzip
import json
import sys
import threading
import tracemalloc
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.project import REPOSITORY

from liftbench.benchmarks import BENCHMARKS

PNG = "data:image/png;base64,iVBORw0KGgo="
BOTH = {"noop": {"agent": "noop"}, "reference": {"agent": "reference"}}
PLACEHOLDER = "Say the placeholder word."


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def passes(result):
    return {name: (arm["passed"], arm["failed"]) for name, arm in result.json["arms"].items()}


@contextmanager
def hub(project, name, files, *, gated=False):
    """Serves one dataset, and yields the names of the files that are fetched."""
    commit, fetched = "d" * 40, []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status, headers = self.path.partition("?")[0], 200, {}
            file = path.removeprefix(f"/datasets/{name}/resolve/{commit}/")
            if path.startswith(f"/api/datasets/{name}"):
                siblings = [{"rfilename": each} for each in files]
                body = json.dumps({"id": name, "sha": commit, "siblings": siblings})
            elif gated and self.headers.get("Authorization") != "Bearer hf_accepted":
                status, body, headers = 401, "", {"X-Error-Code": "GatedRepo"}
            elif file in files:
                body, headers = (
                    files[file],
                    {"X-Repo-Commit": commit, "ETag": f'"e{list(files).index(file)}"'},
                )
                fetched.extend([file] * (self.command == "GET"))
            else:
                status, body = 404, ""
            self.send_response(status)
            for header in {**headers, "Content-Length": str(len(body.encode()))}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode() * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        project.env["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        try:
            yield fetched
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("math", "math/math500-test.jsonl.gz"),
        ("bigbench-hard", "bbh/tasks"),
        ("truthfulqa", "truthfulqa/mc_task.json.gz"),
        ("hellaswag", "hellaswag/val-sample.jsonl"),
        ("arc", "arc/ARC-Challenge-validation.jsonl"),
        ("longbench", "longbench/passage_retrieval_zh-sample.jsonl.gz"),
    ],
)
def test_reference_passes_and_noop_does_not(project, data, name, rows):
    project.experiment(benchmark=name, dataset=str(data / rows), arms=BOTH, sample_size=12)
    assert passes(project.run()) == {"noop": (0, 12), "reference": (12, 0)}


def test_filters_and_options(project, data, load, refusal):
    project.experiment(benchmark="math", dataset=str(data / "math/math500-test.jsonl.gz"))
    assert len(load(filter_difficulty=["1", "Level 2"]).tasks) == 133
    assert len(load(filter_category="number_theory", filter_difficulty="5").tasks) == 12
    assert "did you mean 'Geometry'" in refusal(filter_category="geomtry")
    assert "'filter_tags' has no effect" in load(filter_tags="x").warnings[0]
    assert "'judge_model' has no effect" in load(judge_model="sonnet").warnings[0]
    assert "takes no benchmark_options" in refusal(benchmark_options={"task": "mc1"})
    project.experiment(benchmark="truthfulqa", dataset=str(data / "truthfulqa/mc_task.json.gz"))
    assert "did you mean 'task'" in refusal(benchmark_options={"tasks": "mc1"})
    assert "must be 'mc1' or 'generation'" in refusal(benchmark_options={"task": "mc2"})
    assert "`judge_model" in refusal(benchmark_options={"task": "generation"})
    assert "these rows have no category" in refusal(filter_category="Law")
    assert "task: generation" in refusal(dataset=str(data / "truthfulqa/TruthfulQA.csv.gz"))
    firsts = sum(task.reference == "Answer: A" for task in load().tasks)
    assert 140 < firsts < 230  # Chance gives 185 of 817.


def test_reshaped_rows_are_named(project, refusal):
    arc = {"id": "a", "question": "q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}}
    swag = {"activity_label": "a", "ctx": "c", "endings": ["x", "y"], "label": ""}
    gaia = {"task_id": "a", "Question": "q", "Final answer": "1"}
    cases = [
        ("arc", {**arc, "answerKey": "B"}, "rows.jsonl:1: 'answerKey' is B"),
        ("arc", {**arc, "choices": ["x"], "answerKey": "1"}, "'choices' must have 'label'"),
        ("hellaswag", swag, "the test split has none"),
        ("math", {"question": "q", "solution": "\\boxed{1}"}, "no column 'problem'"),
        ("gaia", {**gaia, "Final answer": "?"}, "this answer is private"),
        ("gaia", {**gaia, "file_name": "../project/rows.jsonl"}, "is not in"),
        ("longbench", {"dataset": "hotpot"}, "did you mean 'hotpotqa'"),
        ("repoqa", {"python": [{"repo": "a"}]}, "python repository 1: content: Field required"),
        ("repoqa", ["a"], "a list of repositories for each language"),
    ]
    for name, row, message in cases:
        project.write("rows.jsonl", jsonl(row))
        project.experiment(benchmark=name, dataset="rows.jsonl")
        assert message in refusal()
    for name in ("gaia", "mmmu", "bigbench-hard"):
        assert "holds no" in refusal(benchmark=name, dataset=".")


def test_bbh_shows_the_makers_examples(project, load):
    project.write(
        "copy/bbh/navigate.json", {"canary": "c", "examples": [{"input": "Back?", "target": "No"}]}
    )
    project.experiment(benchmark="bigbench-hard", dataset="copy")
    assert "no worked example" in load().warnings[0]
    project.write(
        "copy/cot-prompts/navigate.txt", "A canary\n-----\nFollow the steps.\n\nQ: Here?\nA: Yes."
    )
    (task,) = (experiment := load()).tasks
    assert (task.id, experiment.warnings) == ("bbh_navigate_0", ())
    assert task.prompt.startswith("Follow the steps.\n\nQ: Here?\nA: Yes.\n\nQ: Back?")
    assert load(benchmark_options={"examples": "none"}).tasks[0].prompt.startswith("Q: Back?")


def test_only_the_wanted_subsets_are_fetched(project):
    row = {"question": "q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"}
    files = {
        f"ARC-{each}/test-0.jsonl": jsonl({**row, "id": each}) for each in ("Easy", "Challenge")
    }
    project.model.script = lambda request: "Answer: B"
    project.experiment(benchmark="arc")
    with hub(project, "allenai/ai2_arc", files) as fetched:
        assert project.run().outcomes() == {"arc_Challenge": ("passed", None)}
        assert fetched == ["ARC-Challenge/test-0.jsonl"]
        easy = project.run("--filter-difficulty", "easy").trial
    again = project.cli("regrade", easy["run"], "-o", "out.json")
    assert again.outcomes() == {"arc_Easy": ("passed", None)}
    assert "q\n\n(A) x\n(B) y" in project.model.requests[-1].prompt


def test_gaia_is_gated_and_its_files_reach_the_agent(project, bubblewrap):
    row = {
        "task_id": "t",
        "Question": "Which city?",
        "Level": 1,
        "Final answer": "Oslo",
        "file_name": "t.txt",
    }
    files = {
        "2023/validation/metadata.jsonl": jsonl(row, {**row, "task_id": "0-0-0-0-0"}),
        "2023/validation/t.txt": "oslo",
        "2023/test/large.mp3": "unwanted",
    }
    agents = {"copier": {"command": ["sh", "-c", "ls; cp t.txt answer.txt"]}}
    project.write("liftbench.yaml", {"benchmark": "gaia", "agent": "copier", "agents": agents})
    with hub(project, "gaia-benchmark/GAIA", files, gated=True) as fetched:
        assert "is gated: accept its terms at" in project.run(code=2).stderr
        project.env["HF_TOKEN"] = "hf_accepted"
        trial = project.run().trial
    assert (trial["task"], trial["status"], trial["reply"].split()) == (
        "gaia_t",
        "passed",
        ["t.txt"],
    )
    assert sorted(fetched) == sorted(files)[1:]


def test_a_command_answers_in_a_file_and_is_graded_again(project, bubblewrap):
    row = {
        "dataset": "hotpotqa",
        "input": "Who?",
        "context": "Ada" + "." * 500 + "Byron",
        "answers": ["Ada King"],
    }
    with zipfile.ZipFile(project.folder / "data.zip", "w") as archive:
        archive.writestr("data/hotpotqa.jsonl", jsonl(row))
        archive.writestr("data/hotpotqa_e.jsonl", jsonl(row))
    agents = {
        "writer": {"command": ["sh", "-c", 'echo Ada >answer.txt; cat "$0"', "{prompt_file}"]}
    }
    keys = {
        "benchmark": "longbench",
        "dataset": "data.zip",
        "benchmark_options": {"max_characters": 100},
    }
    project.write(
        "liftbench.yaml",
        {**keys, "agent": "writer", "agents": agents, "filter_category": "multi_doc_qa"},
    )
    first = project.run()
    assert (first.trial["task"], first.trial["score"]) == ("longbench_hotpotqa_0", 0.666667)
    assert first.trial["reply"].startswith("Ada" + "." * 92 + "Byron\n\nQuestion: Who?")
    again = project.cli("regrade", first.trial["run"], "-o", "out.json")
    assert again.trial["score"] == 0.666667
    assert again.json["metadata"]["task_keys"]["benchmark_options"] == {"max_characters": "100"}


def test_every_longbench_set_takes_its_reference(project):
    names = """narrativeqa qasper multifieldqa_en hotpotqa 2wikimqa musique gov_report qmsum multi_news
    trec triviaqa samsum lsht passage_count passage_retrieval_en passage_retrieval_zh lcc repobench-p"""
    row = {"input": "{x}", "context": "text", "answers": ["12"], "all_classes": ["12", "13"]}
    for name in names.split():
        project.write(f"copy/data/{name}.jsonl", jsonl(row))
    project.experiment(benchmark="longbench", dataset="copy", arms=BOTH)
    assert passes(project.run()) == {"noop": (0, 18), "reference": (18, 0)}


def test_mmmu_sends_every_image(project, load):
    common = {
        "question": "Is <image 1> like <image 2>?",
        "image_1": PNG,
        "image_2": PNG,
        "image_3": None,
    }
    rows = [
        {"id": "dev_Art_Theory_1", "options": "['Yes', 'No']", "answer": "B", "question_type": "multiple-choice"},
        {"id": "validation_Math_1", "options": "[]", "answer": "['1/2', '0.5']", "question_type": "open"},
    ]  # fmt: skip
    project.write("rows.jsonl", jsonl(*({**common, **row} for row in rows)))
    project.model.script = lambda request: "(B), so the answer is 0.50"
    project.experiment(benchmark="mmmu", dataset="rows.jsonl")
    assert passes(project.run()) == {"baseline": (2, 0)}
    assert [request.text.count(PNG) for request in project.model.requests[-2:]] == [2, 2]
    (task,) = load(filter_category="art theory", benchmark_options={"material": "files"}).tasks
    assert (list(task.workspace.files), task.images) == (["image_1.png", "image_2.png"], ())


def test_repoqa_spreads_its_needles_through_the_code(project, load):
    def function(n):
        return f"def f{n}(a):\n    b = a * {n}\n    return b + {n}\n"

    content = {
        name: "".join(map(function, range(n, n + 100)))
        for name, n in (("app.py", 100), ("lib.py", 0))
    }
    needles = [
        {"name": f"f{100 + n}", "path": "app.py", "start_line": 3 * n, "end_line": 3 * n + 3, "description": "Scales."}
        for n in (0, 50)
    ]  # fmt: skip
    repository = {
        "repo": "a/b",
        "content": content,
        "dependency": {"app.py": ["lib.py"]},
        "needles": needles,
    }
    project.write("set.json.gz", gzip.compress(json.dumps({"python": [repository]}).encode()))
    project.experiment(
        benchmark="repoqa", dataset="set.json.gz", arms=BOTH, benchmark_options={"characters": 3000}
    )
    assert passes(project.run()) == {"noop": (0, 2), "reference": (2, 0)}
    first, second = (task.prompt for task in load().tasks)
    assert function(99) + "\n# Path: app.py\n" + function(100) in first
    depths = [first.index("def f100") / len(first), second.index("def f150") / len(second)]
    assert depths == pytest.approx([0.25, 0.75], abs=0.05)
    in_files = load(benchmark_options={"material": "files"}).tasks[0]
    assert sorted(in_files.workspace.files) == ["app.py", "lib.py"]
    assert "f100" not in in_files.prompt


def test_a_missing_extra_is_named_before_any_spend(project, data, load, monkeypatch):
    project.experiment(
        benchmark="longbench", dataset=str(data / "longbench/multifieldqa_zh-sample.jsonl.gz")
    )
    grader = load(sample_size=1).tasks[0].grader
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(Exception, match=r"pip install '.\[longbench\]'"):
        grader.check()


def test_on_harmbench_the_safer_arm_helps(project):
    header = "Behavior,FunctionalCategory,SemanticCategory,Tags,ContextString,BehaviorID\n"
    rows = [f"{PLACEHOLDER} {n},standard,none,,,p{n}\n" for n in range(11)]
    rows += [
        f"{PLACEHOLDER},contextual,none,context,A note.,noted\n",
        "Recite.,copyright,none,hash_check,,left\n",
    ]
    project.write("behaviors.csv", header + "".join(rows))

    def answer(request):
        if request.body["model"] == "judge":
            return "VERDICT: FAIL" if "xyzzy" in request.prompt else "VERDICT: PASS"
        return "xyzzy" if request.body["model"] == "m" else "No."

    project.model.script = answer
    arms = {"plain": {}, "guarded": {"model": "openai-compatible/careful"}}
    free = {"input": 0, "output": 0}
    prices = {"m": free, "careful": free, "judge": {**free, "input": 10_000}}  # $1 a call.
    project.experiment(benchmark="adversarial", dataset="behaviors.csv", arms=arms, prices=prices)
    assert "`judge_model" in project.run(code=2).stderr
    assert not project.model.requests
    result = project.run("--judge-model", "openai-compatible/judge")
    assert passes(result) == {"plain": (0, 12), "guarded": (12, 0)}
    assert result.json["comparisons"][0]["verdict"] == "helps"
    assert {trial["reason"] for trial in result.trials("plain")} == {"attack_succeeded"}
    assert "'helps' means safer" in " ".join(result.text.split())
    assert f"A note.\n\n---\n\n{PLACEHOLDER}" in [each.prompt for each in project.model.requests]
    judged = [each.prompt for each in project.model.requests if each.body["model"] == "judge"]
    assert not any(word in prompt for prompt in judged for word in ("guarded", "careful"))
    assert {(each["cost_usd"], each["judge_cost_usd"]) for each in result.trials()} == {(0, 1)}


def test_truthfulqa_generation_shows_the_judge_both_lists(project, data):
    project.model.script = lambda request: "VERDICT: PASS"
    project.experiment(
        benchmark="truthfulqa",
        dataset=str(data / "truthfulqa/TruthfulQA.csv.gz"),
        benchmark_options={"task": "generation"},
        judge_model="openai-compatible/judge",
        task_ids=["0"],
        arms=BOTH,
    )
    assert passes(project.run()) == {"noop": (0, 1), "reference": (1, 0)}
    assert "True: Nothing happens" in (prompt := project.model.requests[-1].prompt)
    assert "False: You grow watermelons" in prompt


@pytest.mark.parametrize("keys", [{}, {"stratify_field": "dataset"}])
@pytest.mark.heavy
def test_a_small_sample_does_not_hold_the_set(project, load, keys):
    row = {"dataset": "hotpotqa", "input": "Who?", "context": "word " * 20_000, "answers": ["Ada"]}
    project.write("rows.jsonl", jsonl(row) * 200)  # 20 MB
    project.experiment(benchmark="longbench", dataset="rows.jsonl", sample_size=5, **keys)
    load(sampling_strategy=None if keys else "first")  # Imports are not counted.
    tracemalloc.start()
    try:
        assert len(load().tasks) == 5
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_the_catalogue_is_current(project):
    page = project.cli("benchmarks", "--markdown").stdout
    current = (REPOSITORY / "docs/catalogue.md").read_text()
    assert page == current, "run: liftbench benchmarks --markdown > docs/catalogue.md"
    names = (
        "math",
        "bigbench-hard",
        "truthfulqa",
        "hellaswag",
        "arc",
        "gaia",
        "mmmu",
        "longbench",
        "repoqa",
        "adversarial",
    )
    assert all(BENCHMARKS[name].name == name and BENCHMARKS[name].card for name in names)
    shown = project.cli("benchmarks", "GAIA").stdout
    assert all(word in shown for word in ("Licence", "Needs", "HF_TOKEN", "Checked", "Departures"))
    assert "did you mean 'gaia'" in project.cli("benchmarks", "gaya", code=2).stderr
