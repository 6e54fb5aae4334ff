"""Rows, the hub and sampling."""

import csv
import gzip
import io
import json
import threading
from collections import Counter
from fractions import Fraction
from http.server import ThreadingHTTPServer

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.hub import Hub, parquet

from liftbench.core.errors import UsageError
from liftbench.tasks.hub import choose_files
from liftbench.tasks.rows import read_records

ROWS = [
    {"id": "007", "question": 'Add 1, 2;\nsay "é"', "answer": "3"},
    {"id": "b", "question": "Nothing?", "answer": "0"},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(separator=",", header=("id", "question", "answer"), ending="\n"):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


FILES = {
    "clean.jsonl": JSONL,
    "windows.JSONL": "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n"),
    "rows.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "lines.json": JSONL,
    "numbers.json": json.dumps([{**row, "answer": float(row["answer"])} for row in ROWS]),
    "clean.csv": table(),
    "excel.csv": "\ufeffsep=;\r\n" + table(";", ending="\r\n") + ";;\r\n",
    "titled.csv": "Our questions, March,\n,,\n" + table(header=(" ID", "Question ", "ANSWER")),
    "tabs.tsv": table("\t"),
    "rows.csv.gz": gzip.compress(table().encode()),
    "rows.parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_tasks(project, load, name):
    project.write(name, FILES[name])
    project.benchmark(dataset=name)
    project.experiment()
    assert [(task.id, task.prompt, task.grader.target) for task in load().tasks] == [
        ("q_007", ROWS[0]["question"], 3),
        ("q_b", "Nothing?", 0),
    ]


@given(st.lists(st.lists(st.text('ab ,;|\t"\n'), min_size=2, max_size=2)), st.sampled_from(",;\t|"))
def test_any_table_is_read_back(tmp_path_factory, rows, separator):
    rows = [[f"x{cell}" for cell in row] for row in rows]
    # Such a cell could as well be several rows that were written without quoting.
    assume(separator != "\t" or not any("\n" in "".join(r) and "\t" in "".join(r) for r in rows))
    path = tmp_path_factory.getbasetemp() / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["q", "a"], *rows])
    assert [list(row.values()) for _, row in read_records(path, ["q", "a"])] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.jsonl", JSONL + '{"id": "c", "quest', "r.jsonl:3: not one JSON object"),
        ("r.jsonl", JSONL + "[1]", "r.jsonl:3: a row must be an object"),
        ("r.jsonl", JSONL + JSONL, "r.jsonl:3: the id q_007 was already used"),
        ("r.jsonl", '{"question": "q", "answr": 1}', "r.jsonl:1: there is no column 'answer'; did you mean 'answr'?"),
        ("r.jsonl", '{"question": "q", "answer": null}', "r.jsonl:1: 'answer' is empty"),
        ("r.jsonl", '{"question": "q", "answer": NaN}', "r.jsonl:1: 'answer' is empty"),
        ("r.jsonl", '{"question": "q", "answer": [1]}', "must be one value"),
        ("r.jsonl", '{"question": "q", "answer": "many"}', "is not one number"),
        ("r.jsonl", "[" * 100_000, "nested too deeply"),
        ("r.jsonl", "\n", "there are no rows"),
        ("r.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-12], "cannot be read"),
        ("r.json", "[{},\n{,}]", "r.json:2: not valid JSON"),
        ("r.csv", "question,answer\nOne, two,3\n", "r.csv:2: more cells than columns"),
        ("r.csv", 'question,answer\n"open,3\nnext,4\n', "r.csv:2: a quote is misplaced"),
        ("r.csv", "question,solution\nq,3\n", "r.csv:1: there is no column 'answer'"),
        ("r.csv", "question,answer,Answer\nq,3,4\n", "two columns named 'answer'"),
        ("r.csv", "question;answer\nq;3,5\n", "r.csv:2: the answer '3,5' is not one number; if it has a decimal comma"),
        ("r.csv", "question;answer\nq;1.234\n", "reads two ways"),
        ("r.csv", "question,answer\nq,(12)\n", "leading minus"),
        ("r.csv", "question,answer\ncafé,3\n".encode("cp1252"), "save it as UTF-8"),
        *(
            ("r.csv", f'question,answer\nq,"{cell}"\n', "is not one number")
            for cell in ("Jan-02", "0,125", "- 5", "5k", "$1.2M", "\u221a2")
        ),
        ("r.tsv", "question\tanswer\nq\t1,250\n", "reads two ways"),
        ("r.json", '{"question": {"0": "q"}, "answer": {"0": 1}}', "holds columns, not rows"),
        ("r.csv", "", "the file is empty"),
        ("r.parquet", "version https://git-lfs", "not a readable Parquet file"),
        ("r.xlsx", "PK", "not a readable Excel workbook"),
        ("r.xls", "PK", "cannot read '.xls' files"),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_bad_rows_name_file_place_and_cause(project, refusal, name, content, message):
    project.write(name, content)
    project.benchmark(dataset=name)
    project.experiment()
    assert message in refusal()


def test_json_numbers_keep_their_spelling(project, load):
    answers = ("3.10", "0.00001", "7.0")
    project.write(
        "r.jsonl", "".join(f'{{"question": "q", "answer": {each}}}\n' for each in answers)
    )
    project.benchmark(dataset="r.jsonl", evaluation_type="exact_match")
    project.experiment()
    assert [task.grader.target for task in load().tasks] == ["3.10", "0.00001", "7"]


def test_decimal_comma(project, load):
    project.write("r.csv", "question;answer\na;3,5\nb;1.234\nc;1 234,5\n")
    project.benchmark(dataset="r.csv", decimal_mark=",")
    project.experiment()
    assert [task.grader.target for task in load().tasks] == [
        Fraction(7, 2),
        1234,
        Fraction(2469, 2),
    ]


def test_inline_rows_stay_as_typed_and_fill_the_template(project, load):
    project.write(
        "bench.yaml",
        """name: mine
evaluation_type: exact_match
task_id_field: key
problem_statement_field: text
answer_field: expected
prompt_template: '{problem_statement} on {day} as {{"a": {n}}} or {"b": 1}'
rows:
  - {key: 1.10, text: "${HOME} {day}?", day: 2026-03-01, n: 007, expected: NO}
""",
    )
    project.experiment()
    (task,) = load().tasks
    assert (task.id, task.reference) == ("mine_1.10", "NO")
    assert task.prompt == '${HOME} {day}? on 2026-03-01 as {"a": 007} or {"b": 1}'


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt_template": "{question} {answer}"}, "would show the agent the answer"),
        ({"prompt_template": "{qestion}"}, "did you mean 'question'?"),
        ({"workspace": "."}, "would hold the answers"),
        ({"evaluation_type": "regex"}, "needs regex_pattern"),
        ({"evaluation_type": "regex", "regex_pattern": "("}, "regex_pattern is not valid"),
        ({"evaluation_type": "fuzzy"}, "evaluation_type must be"),
        ({"dockerfile": "nowhere"}, "there is no"),
        ({"prompt_template": "Solve {{question}}"}, "shows no column"),
        (
            {
                "evaluation_type": "regex",
                "regex_pattern": "x",
                "rows": [{"question": "q", "answer": ""}],
            },
            "is empty",
        ),
        ({"anwser_field": "a"}, "did you mean 'answer_field'?"),
        (
            {"files_field": "f", "rows": [{"question": "q", "answer": 1, "f": {"../x": ""}}]},
            "outside",
        ),
    ],
)
def test_bad_benchmark_file(project, refusal, keys, message):
    project.benchmark(**keys)
    project.experiment()
    assert message in refusal()


def test_sampling(project, load):
    rows = [{"question": "q", "answer": 1, "repo": "abbcccccc"[n // 10 % 9]} for n in range(90)]
    project.benchmark(rows=rows)
    project.experiment(sample_size=9)

    def ids(**overrides):
        return [int(task.id[2:]) for task in load(**overrides).tasks]

    assert ids() == ids() != ids(random_seed=1)
    assert max(ids()) > 30 and set(ids()) < set(ids(sample_size=20))
    assert ids(sampling_strategy="sequential") == list(range(9))
    assert Counter(rows[n]["repo"] for n in ids(stratify_field="Repo")) == {"a": 1, "b": 2, "c": 6}
    assert ids(task_ids=["q_5", "7"]) == [5, 7]


def test_hub_dataset_is_cached_and_its_revision_recorded(project):
    project.experiment(benchmark="gsm8k")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        project.env["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        try:
            first = project.run()
            assert "nor a dataset" in project.run("--dataset", "no/such", code=2).stderr
        finally:
            hub.shutdown()
    for result in (first, project.run()):
        assert (result.trial["task"], result.trial["status"]) == ("gsm8k_0", "passed")
        assert result.json["metadata"]["revision"] == Hub.COMMIT
    assert "cannot fetch" in project.run("-b", "humaneval", code=3).stderr


def test_hub_files_without_a_card():
    listed = ["README.md", "a/test.jsonl", "a/test.parquet", "a/latest.jsonl", "b/test.jsonl"]
    assert choose_files(listed, [], "a", "test") == ["a/test.jsonl"]
    with pytest.raises(UsageError, match="choose a `subset`"):
        choose_files(listed, [], None, "test")
    with pytest.raises(UsageError, match="no data file for split 'dev'"):
        choose_files(listed, [], "a", "dev")
