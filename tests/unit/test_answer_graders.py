"""The question benchmarks' graders, on published outputs and on tables of replies."""

import asyncio
import gzip
import json
import re
from collections import defaultdict
from itertools import pairwise

import pytest

from liftbench.benchmarks.bbh import Conclusion
from liftbench.benchmarks.gaia import FinalAnswer
from liftbench.benchmarks.longbench import Overlap
from liftbench.benchmarks.maths import Boxed
from liftbench.benchmarks.mmmu import NamedOption, ShortAnswer
from liftbench.benchmarks.repoqa import Needle, function_in
from liftbench.core.grading import Work
from liftbench.graders.answers import Choice, InReplyOrFile
from liftbench.replies.choices import chosen_letter


def grades(pairs):
    async def each():
        return [await grader.grade(Work(*work), None) for grader, *work in pairs]

    return asyncio.run(each())


def lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path) as file:
        return [json.loads(line) for line in file]


def test_bbh_gives_all_published_accuracies(data):
    outputs = lines(data / "bbh/code-davinci-002-outputs.jsonl.gz")
    graded = grades((Conclusion(each["target"]), each["prediction"]) for each in outputs)
    passes = defaultdict(list)
    for output, grade in zip(outputs, graded, strict=True):
        passes[output["mode"], output["task"]].append(grade.passed)
    published = lines(data / "bbh/code-davinci-002-accuracy.jsonl")
    assert len(published) == 54
    assert {key: 100 * sum(each) / len(each) for key, each in passes.items()} == pytest.approx(
        {(each["mode"], each["task"]): each["accuracy"] for each in published}
    )


def test_math_accepts_each_solution_and_not_its_neighbours(data):
    rows = lines(data / "math/math500-test.jsonl.gz")
    own = grades((Boxed(row["answer"]), row["solution"]) for row in rows)
    assert sum(grade.passed for grade in own) == 500
    others = grades((Boxed(a["answer"]), b["solution"]) for a, b in pairwise(rows))
    for (a, b), grade in zip(pairwise(rows), others, strict=True):
        assert not grade.passed or re.findall(r"\d+", a["answer"]) == re.findall(
            r"\d+", b["answer"]
        )


def test_mmmu_on_published_outputs(data):
    def grader(row):
        if row["question_type"] == "multiple-choice":
            return NamedOption(row["answer"], tuple(row["index2ans"].values()))
        return ShortAnswer(tuple(keys(row)))

    def keys(row):
        return row["answer"] if isinstance(row["answer"], list) else [row["answer"]]

    rows = lines(data / "mmmu/qwen_vl-val-outputs.jsonl.gz")
    assert all(each.passed for each in grades((grader(r), key) for r in rows for key in keys(r)))
    assert not any(each.passed for each in grades((grader(row), "") for row in rows))
    # The makers' code passes 309 without its guesses. It cannot read replies like "B) technology".
    assert sum(each.passed for each in grades((grader(r), r["response"]) for r in rows)) == 311


def test_chosen_letters():
    cases = {
        "Answer: C": "C",
        "A is tempting.\n\n**Answer:** (B)": "B",
        "The answer is **D**. A is wrong.": "D",
        "Answer: A\nNo, wait.\nFinal answer: c": "C",
        "The answer is A because cats purr.": "A",
        r"$\boxed{\text{B}}$": "B",
        "Answer:\n\nOption B": "B",
        "(B) the moon": "B",
        "B\n\nThe moon is nearer than the sun.": "B",
        "Let me think.\nb.": "B",
        "Answer: A or B": None,
        "Answer: (A), (C)": None,
        "Answer: A/B": None,
        "The answer is a matter of taste.": None,
        "The answer is I don't know.": None,
        "A cat would.": None,
        "I'm not sure.": None,
        "(A) sun (B) moon": None,
        "(A) sun\n(B) moon": None,
        "Answer: <letter>": None,
        "": None,
    }
    assert {reply: chosen_letter(reply) for reply in cases} == cases


def test_replies():
    options = ("the sun", "the moon", "a star")
    cases = [
        (Boxed(r"\frac{1}{2}"), r"First \boxed{3}, but really $\boxed{\dfrac12}$.", True),
        (Boxed(r"\frac{1}{2}"), r"\boxed{x = .5}", True),
        (Boxed(r"\frac{1}{2}"), r"\boxed{0.5}", True),
        (Boxed(r"90^\circ"), r"\boxed{90 \text{ degrees}}", True),
        (Boxed(r"2\sqrt{3}"), r"$2\sqrt3$", True),
        (Boxed("x+1"), r"\boxed{1+x}", False),
        (Boxed("3"), r"It is 3 or 4.", False),
        (Boxed("3"), r"\boxed{3", False),
        (Conclusion("(B)"), "Hm.\nSo the answer is **(B) the moon**.\nAnything else?", True),
        (Conclusion("(B)"), "So the answer is (B) or (C).", False),
        (Conclusion("] )"), "So the answer is `] )`.", True),
        (Conclusion("] )"), "So the answer is ].", False),
        (Conclusion("valid"), "So the answer is invalid.", False),
        (FinalAnswer("17000"), "I looked.\n**FINAL ANSWER:** $17,000", True),
        (FinalAnswer("17"), "FINAL ANSWER: 17 hours", False),
        (FinalAnswer("St. Petersburg"), "final answer: st petersburg.", True),
        (FinalAnswer("a; 2, c"), "FINAL ANSWER: A, 2.0, c", True),
        (FinalAnswer("a, b"), "FINAL ANSWER: b, a", False),
        (FinalAnswer("a, b"), "FINAL ANSWER: a, b, c", False),
        (FinalAnswer("a, b."), "FINAL ANSWER: a, b", False),
        (FinalAnswer("Oslo"), "Oslo\nor Bergen", False),
        (NamedOption("B", options), "It must be the moon, as the tide shows.", True),
        (NamedOption("B", options), "Answer: B\n\n(C) is too far away.", True),
        (NamedOption("A", options), "I cannot see the image.", False),
        (ShortAnswer(("1249",)), "Adding up, the total is 1,249.001 units.", True),
        (ShortAnswer(("24/7", "3.429")), "x = 3.43", True),
        (ShortAnswer(("5",)), "Of 5 apples, the answer is 15", False),
    ]
    graded = grades(case[:2] for case in cases)
    assert [
        case for case, grade in zip(cases, graded, strict=True) if grade.passed != case[2]
    ] == []


@pytest.mark.heavy
def test_longbench_scores():
    kinds = ("Other location", "location", "City")
    cases = [
        (Overlap("f1", ("Paris", "the city of Paris")), "In a city, Paris!", 2 / 3),
        (Overlap("f1", ("Paris",), first_line_only=True), "\nParis\nIt is in France.", 1),
        (Overlap("f1_zh", ("厦门大学。",)), "在厦门大学", 2 / 3),
        (Overlap("rouge", ("the cat sat. it slept.",)), "the dog sat.", 0.5),
        (Overlap("rouge", ("the cat sat",)), "the cat sat", 1),
        (Overlap("rouge", ("the cat sat",)), "...", 0),
        (Overlap("rouge_zh", ("我们开会",)), "他们开会", 0.5),
        (Overlap("class", ("Other location",), kinds), "Other location", 1),
        (Overlap("class", ("Other location",), kinds), "Other location or City", 0.5),
        (Overlap("number", ("Paragraph 12",)), "Paragraph 12, not 1 or 2", 1 / 3),
        (Overlap("code", ("return a + b",)), "```python\n# sum\nreturn a - b\n```", 0.92),
    ]
    graded = grades(case[:2] for case in cases)
    assert [each.points for each in graded] == pytest.approx([case[2] for case in cases], abs=1e-6)
    assert [each.passed for each in graded] == [case[2] == 1 for case in cases]


@pytest.mark.heavy
def test_repoqa_finds_the_function_in_each_language():
    cases = {
        "python": ("import os\n", "def f(a):\n    def g(): pass\n    return a", "\nf(1)"),
        "java": ("class A { ", "int f(int a) { return a; }", " int g() { return 1; } }"),
        "typescript": ("export ", "function f(a: number) { return a; }", "\nf(1);"),
        "rust": ("use std::fmt;\n", "fn f(a: i32) -> i32 { a }", "\nfn g() {}"),
        "cpp": ("#include <map>\n", "int f(int a) { return a; }", "\nint b = 1;"),
        "go": ("package a\n", "func f(a int) int { return a }", "\nvar b = 1"),
    }
    for language, parts in cases.items():
        reply = f"```\nno code\n```\nHere:\n```{language}\n{''.join(parts)}\n```"
        assert function_in(reply, language) == parts[1]
    steps = "".join(f"\n    a = a + {n}" for n in range(12))
    wanted, twin = f"def up(a):{steps}", f"def twin(a):{steps}"
    grader = Needle("python", "up", (("twin", twin), ("up", wanted)))
    replies = [wanted, wanted.replace("11", "99"), wanted[:60], twin, "up"]
    graded = grades((grader, reply) for reply in replies)
    assert [each.passed for each in graded] == [True, True, False, False, False]


def test_a_file_wins_only_if_it_holds_an_answer():
    grader = InReplyOrFile(Choice("B"))
    works = [("Done.", b"\xef\xbb\xbfB\r\n"), ("Answer: B", b"C"), ("Answer: B", b"my notes")]
    assert [each.passed for each in grades((grader, *w) for w in works)] == [True, False, True]
