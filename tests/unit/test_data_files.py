"""Ordinary files of tasks give the tasks that were meant, or a message with the line."""

import asyncio
import datetime
import re
import zipfile

import openpyxl
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet

from liftbench.core.errors import UsageError
from liftbench.core.grading import Work


@pytest.fixture
def tasks_of(project, load):
    def tasks_of(name, content=None, **keys):
        if content is not None:
            project.write(name, content)
        project.benchmark(dataset=name, **{"evaluation_type": "exact_match", **keys})
        project.experiment()
        return load().tasks

    return tasks_of


def passes(task, reply):
    return asyncio.run(task.grader.grade(Work(reply), None)).passed


def inline(project, question, answer="x"):
    rows = f"rows:\n  - question: {question}\n    answer: {answer}\n"
    project.write("bench.yaml", f"name: q\nevaluation_type: exact_match\n{rows}")
    project.experiment()


def test_text_that_yaml_would_drop_is_refused_with_its_line(project, load):
    cases = {
        ("Who closed issue #12 in the tracker?", "x"): "bench.yaml:4: YAML drops '#12 in the",
        ("Who posts in #general most", "x"): "bench.yaml:4: YAML drops '#general",
        ("What does # mean in Python?", "x"): "bench.yaml:4: YAML drops '# mean",
        ("Explain the # sign", "x"): "bench.yaml:4: YAML drops '# sign",
        ("!help does what?", "x"): "bench.yaml:4: YAML drops '!help'",
        ("Which is red?", "#FF0000"): "bench.yaml:5: YAML drops '#FF0000'",
        (
            r'"What is \frac{1}{2}?"',
            "x",
        ): r"bench.yaml:4: 'question' has a control character where \frac ",
    }
    for row, message in cases.items():
        inline(project, *row)
        with pytest.raises(UsageError, match=re.escape(message)):
            load()
    for written, meant in {
        '"Who closed #12?" #1': "Who closed #12?",
        "Is C# fast? # easy": "Is C# fast?",
        "Name it  #12": "Name it",
        "What is it? #1": "What is it?",
        "Name the capital # From the atlas.": "Name the capital",
        "Name the capital # Too easy?": "Name the capital",
        "Name it #TODO reword": "Name it",
        "42 #checked": "42",
    }.items():
        inline(project, written, "x # checked")
        assert [(task.prompt, task.reference) for task in load().tasks] == [(meant, "x")]


def test_quotes_in_a_tsv_file_swallow_no_row(tasks_of):
    rows = 'question\tanswer\n"Hi is what\ta\nAnd bye\tb\nIs it 12"\tc\nLast\td\n'
    with pytest.raises(UsageError, match=r"r\.tsv:2: a quote makes one cell of several rows"):
        tasks_of("r.tsv", rows)
    quoted = 'question\tanswer\n"Say ""hi""\n\tnow"\t"a\n\tb"\nIs it 12"\tc\n'
    read = [(task.prompt, task.reference) for task in tasks_of("r.tsv", quoted)]
    assert read == [('Say "hi"\n\tnow', "a\n\tb"), ('Is it 12"', "c")]


def test_cells_that_a_spreadsheet_damaged_are_refused(tasks_of):
    cases = [
        ("q,#N/A", "exact_match", "'answer' holds #N/A"),
        ("#REF!,1", "numeric", "'question' holds #REF!"),
        ("q,#DIV/0!", "judge", "'answer' holds #DIV/0!"),
        ("q,1.23457E+19", "contains", "the answer 1.23457E+19 looks like a long number"),
        ("q,1.23457E+19", "numeric", "the answer 1.23457E+19 looks like a long number"),
        (
            "q,\"['Oslo', 'Christiania']\"",
            "exact_match",
            "the answer ['Oslo', 'Christiania'] is a list",
        ),
    ]
    for row, kind, message in cases:
        with pytest.raises(UsageError, match=re.escape(f"r.csv:3: {message}")):
            tasks_of("r.csv", f"question,answer\nfine,1\n{row}\n", evaluation_type=kind)
    assert tasks_of("r.jsonl", '{"question": "q", "answer": "#N/A"}')[0].reference == "#N/A"
    (task,) = tasks_of("r.csv", "question,answer\nq,6.02E+23\n", evaluation_type="numeric")
    assert passes(task, "6.02 x 10^23")


def test_a_list_is_alternatives_or_the_answer_itself(tasks_of):
    rows = "question,answer\na,\"['Oslo', 'Christiania']\"\nb,['Oslo' 'Christiania']\n"
    real = '{"question": "q", "answer": ["Oslo", "Christiania"]}'
    tasks = [
        *tasks_of("r.csv", rows, list_answers="any_of"),
        *tasks_of("r.jsonl", real, list_answers="any_of"),
    ]
    replies = ("Oslo", "Christiania", "Bergen")
    assert [[passes(task, reply) for reply in replies] for task in tasks] == [
        [True, True, False]
    ] * 3
    literal, _ = tasks_of("r.csv", list_answers="literal")
    assert passes(literal, "['Oslo', 'Christiania']") and not passes(literal, "Oslo")


def test_what_pandas_and_exports_add_to_a_value_is_not_asked_for(project, tasks_of):
    for kind, values, meant in [
        (DataType.float64(), [7.0, 2.5], ["7", "2.5"]),
        (DataType.float32(), [7.0, 0.1], ["7", "0.1"]),
        (DataType.binary(), [b"Oslo", b"Lima"], ["Oslo", "Lima"]),
    ]:
        columns = {"question": Array(["a", "b"], DataType.string()), "answer": Array(values, kind)}
        write_parquet(Table.from_pydict(columns), project.folder / "r.parquet")
        assert [task.reference for task in tasks_of("r.parquet")] == meant
    rows = '\ufeffquestion ,answer\na,7.0\n\nb,2024-05-01 00:00:00\nc,="007"\n'
    number, date, code = tasks_of("r.csv", rows)
    assert passes(number, "7") and passes(number, "7.0") and not passes(number, "70")
    assert passes(date, "2024-05-01") and code.reference == "007"


def workbook(project, rows, formats=(), merge=()):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tasks")
    for row in [["Our tasks"], [], ["Question", "Answer", "Notes"], *rows]:
        sheet.append(row)
    for number, form in enumerate(formats, 4):
        sheet.cell(number, 2).number_format = form
    for cells in merge:
        sheet.merge_cells(cells)
    book.save(project.folder / "r.xlsx")
    return book


def test_a_workbook_is_read_as_it_is_shown(project, tasks_of):
    cells = [
        (7.0, "General", "7"),
        (0.1 + 0.2, "General", "0.3"),
        (3.1, "0.00", "3.10"),
        (3.14159, "0.00", "3.14159"),
        (501, "00000", "00501"),
        (0.07, "0%", "7%"),
        (datetime.datetime(2024, 5, 1), "mm-dd-yy", "2024-05-01"),
        (datetime.time(12, 30), "h:mm", "12:30"),
        (False, "General", "false"),
        (0, "General", "0"),
        ("a_x000D_\nb", "@", "a\r\nb"),
        ("merged", "@", "merged"),
        (None, "@", "merged"),
    ]
    rows = [[f"q{n}", cell[0], "=1+1"] for n, cell in enumerate(cells)]
    workbook(project, rows, [cell[1] for cell in cells], merge=["B15:B16"])
    assert [task.reference for task in tasks_of("r.xlsx")] == [cell[2] for cell in cells]

    # As other programs write one: with a formula's result, and with a wrong size.
    workbook(project, [["a", "=1+1"], ["b", 3]])
    with (
        zipfile.ZipFile(project.folder / "r.xlsx") as old,
        zipfile.ZipFile(project.folder / "s.xlsx", "w") as new,
    ):
        for name in old.namelist():
            content = re.sub(rb"</f><v\s*(?:/>|></v>)", b"</f><v>2</v>", old.read(name))
            new.writestr(name, re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1"', content))
    assert [task.reference for task in tasks_of("s.xlsx")] == ["2", "3"]


def test_a_workbooks_faults_name_sheet_and_row(project, tasks_of):
    cases = [
        ("=1+1", "General", "is a formula without a result"),
        ("#N/A", "General", "holds #N/A"),
        (12345678901234567890, "0", "has over 15 digits"),
        (datetime.datetime(2026, 1, 2), "d-mmm", "was turned into the date 02-Jan"),
        (None, "General", "is empty"),
    ]
    for value, form, message in cases:
        book = workbook(project, [["q", value]], [form])
        with pytest.raises(UsageError, match=f"r.xlsx, sheet 'Tasks', row 4: 'answer' {message}"):
            tasks_of("r.xlsx")
    with pytest.raises(UsageError, match="no sheet has a column 'answers'; did you mean"):
        tasks_of("r.xlsx", answer_field="answers")
    book.copy_worksheet(book["Tasks"])
    book.save(project.folder / "r.xlsx")
    with pytest.raises(UsageError, match="'Tasks' and 'Tasks Copy' both hold tasks"):
        tasks_of("r.xlsx")
