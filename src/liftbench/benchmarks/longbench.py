"""LongBench, in its first version, by Bai et al."""

import asyncio
import io
import re
import string
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from pydantic import Field

from liftbench.core.errors import UsageError, describe, missing_extra, suggest
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import FILE_HINT, NO_ANSWER
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.questions import MaterialOptions, answer_task
from liftbench.tasks.rows import Record, Row, parse_json_lines, read_records

Metric = Literal["f1", "f1_zh", "rouge", "rouge_zh", "class", "number", "code"]
# ROUGE takes time with the product of two lengths. The makers stop a reply at 512 tokens.
MAX_SCORED_CHARACTERS = 10_000
_COLUMNS = ("input", "context", "answers", "dataset")
_CONTEXT_FILE = "context.txt"
_BRIEFLY = "Question: {input}\n\nAnswer from the text in as few words as you can, and add nothing."
_OR_NOT = ' Where it fits, say "yes" or "no". If the text does not tell, say "unanswerable".'
_LIKEWISE = "{input}\n\nComplete this last case like the examples. Reply with one line: "
_SUMMARY = "Summarise the text in about a page. Reply with the summary alone."
_IN_CHINESE = "Question: {input}\n\nAnswer from the text, in Chinese."
_FROM_TRANSCRIPT = "{input}\n\nAnswer from the transcript in a few sentences."
_MEETING = "Summarise this meeting in a paragraph, in Chinese."
_NEXT_LINE = "{input}\nReply with the next line of this code, with its indentation, and no more."
_HOW_MANY = "Some paragraphs are repeated. How many different ones are there? Give only a number."
_WHICH = "Abstract: {input}\n\nWhich paragraph does it sum up? Reply only as in "
_LIBRARIES = {"f1_zh": ["jieba"], "rouge": ["rouge"], "rouge_zh": ["jieba", "rouge"]}
_PUNCTUATION = dict.fromkeys(map(ord, string.punctuation))
# The makers' list, as ranges of code points. It has the closing title mark but not the opening one.
_CHINESE_PUNCTUATION = re.compile(
    "[\u2013\u2014\u2018\u2019\u201b-\u201f\u2026\u2027\u3001-\u3003\u300b-\u3011\u3014-\u301f"
    "\u3030\u303e\u303f\ufe4f\uff01-\uff0d\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff64\\s]"
)


class Kind(NamedTuple):
    """One of LongBench's datasets: its group, its metric and its prompt."""

    group: str
    metric: Metric
    request: str
    """The text that follows the long context. It may hold the row's {input}."""


_KINDS = {
    "narrativeqa": Kind("single_doc_qa", "f1", _BRIEFLY),
    "qasper": Kind("single_doc_qa", "f1", _BRIEFLY + _OR_NOT),
    "multifieldqa_en": Kind("single_doc_qa", "f1", _BRIEFLY),
    "multifieldqa_zh": Kind("single_doc_qa", "f1_zh", _BRIEFLY + " Answer in Chinese."),
    "hotpotqa": Kind("multi_doc_qa", "f1", _BRIEFLY),
    "2wikimqa": Kind("multi_doc_qa", "f1", _BRIEFLY),
    "musique": Kind("multi_doc_qa", "f1", _BRIEFLY),
    "dureader": Kind("multi_doc_qa", "rouge_zh", _IN_CHINESE),
    "gov_report": Kind("summarization", "rouge", _SUMMARY),
    "qmsum": Kind("summarization", "rouge", _FROM_TRANSCRIPT),
    "multi_news": Kind("summarization", "rouge", _SUMMARY),
    "vcsum": Kind("summarization", "rouge_zh", _MEETING),
    "trec": Kind("few_shot", "class", _LIKEWISE + "the question's type."),
    "triviaqa": Kind("few_shot", "f1", _LIKEWISE + "the answer alone."),
    "samsum": Kind("few_shot", "rouge", _LIKEWISE + "a short summary of the dialogue."),
    "lsht": Kind("few_shot", "class", _LIKEWISE + "the article's category, in Chinese."),
    "passage_count": Kind("synthetic", "number", _HOW_MANY),
    "passage_retrieval_en": Kind("synthetic", "number", _WHICH + '"Paragraph 3".'),
    "passage_retrieval_zh": Kind("synthetic", "number", _WHICH + '"段落3".'),
    "lcc": Kind("code", "code", _NEXT_LINE),
    "repobench-p": Kind("code", "code", _NEXT_LINE),
}


class LongBenchOptions(MaterialOptions):
    max_characters: int | None = Field(
        None, ge=100, description="Cuts the middle out of a longer text, to fit a small model."
    )


def _from_archive(path: Path) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist()):
                if PurePosixPath(name).name.removesuffix(".jsonl") in _KINDS:
                    with io.TextIOWrapper(archive.open(name), "utf-8-sig") as file:
                        yield from _named(name, parse_json_lines(f"{path}/{name}", file))
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: not a readable archive: {describe(error)}") from None


def _named(file: str, records: Iterable[Record]) -> Iterator[Record]:
    """Sets each row's `dataset` to the file's name, by which the makers choose the metric."""
    name = PurePosixPath(file).name.partition(".")[0]
    for place, row in records:
        yield place, {**row, "dataset": name} if name in _KINDS and isinstance(row, dict) else row


def _files(path: Path) -> list[Path]:
    """The data files at a path, less those whose names end in _e, which are LongBench-E."""
    if not path.is_dir():
        return [path]
    if (path / "data.zip").is_file():
        return [path / "data.zip"]
    found = sorted([*path.glob("*.jsonl*"), *path.glob("data/*.jsonl*")])
    return [file for file in found if not file.name.partition(".")[0].endswith("_e")]


def _read(path: Path) -> Iterator[Record]:
    seen: Counter[str] = Counter()
    for file in _files(path):
        if file.suffix.lower() == ".zip":
            records = _from_archive(file)
        else:
            records = _named(file.name, read_records(file, _COLUMNS))
        for place, row in records:
            if isinstance(row, dict):
                row["number"] = seen[str(row.get("dataset"))]
                seen[str(row.get("dataset"))] += 1
            yield place, row


def _kind(row: Row) -> Kind:
    if (name := row.text("dataset").removesuffix("_e")) not in _KINDS:
        raise row.error(f"LongBench has no dataset '{name}'; {suggest(name, _KINDS)}")
    return _KINDS[name]


def _task(row: Row, options: LongBenchOptions) -> Task:
    kind, context, targets = _kind(row), row.optional_text("context"), row.texts("answers")
    if not targets:
        raise row.error("'answers' is empty")
    if options.max_characters and len(context) > options.max_characters:
        half = options.max_characters // 2
        context = context[:half] + context[-half:]
    request = kind.request.format(input=row.optional_text("input"))
    prompt, workspace = context + ("" if kind.group == "code" else "\n\n") + request, None
    if options.material == "files":
        prompt = f"First read {_CONTEXT_FILE}, in your working directory.\n\n{request} {FILE_HINT}"
        workspace = Workspace({_CONTEXT_FILE: context.encode()})
    classes = tuple(row.texts("all_classes")) if kind.metric == "class" else ()
    name = f"longbench_{row.text('dataset')}_{row.text('number')}"
    grader = Overlap(kind.metric, tuple(targets), classes, kind.group == "few_shot")
    return answer_task(name, prompt, grader, targets[0], workspace)


LONGBENCH = Benchmark(
    name="longbench",
    summary="4,750 long texts in English and Chinese, scored by overlap with the answer",
    dataset="zai-org/LongBench",
    hub_files=("data.zip",),
    columns=_COLUMNS,
    to_task=_task,
    read=_read,
    options=LongBenchOptions,
    filters={"category": lambda row: [row.text("dataset"), _kind(row).group], "tags": "language"},
    card=Card(
        makers="Bai et al.",
        size="4,750 tasks in 21 sets. A category is a set, such as `hotpotqa`, or a group, such as "
        "`summarization`; a tag is `en` or `zh`",
        metric="Mean score: F1 of words, ROUGE-L, the share of right classes or numbers, or the "
        "likeness of a line of code. Only a full score counts as a pass. Lines of code with `#`, "
        "`//` or a backtick are skipped, so a task that wants one cannot be passed",
        licence="MIT; the texts keep their sources' terms",
        checked="On 600 real rows: all references of `multi_news`, `multifieldqa_zh` and "
        "`passage_retrieval_zh` score 1, and no empty answer passes. The other 18 sets on cases "
        "of our own only. Every kind of score agrees with the makers' code on generated replies",
        needs=("The `longbench` extra, for summaries and Chinese answers",),
        departures=(
            "The instructions are in other words, always in English, and only follow the text.",
            "The text is not cut to fit the model unless you set `max_characters`.",
            "A reply is not stopped after the makers' 32 to 512 tokens. Its first "
            f"{MAX_SCORED_CHARACTERS:,} characters are scored.",
            "The mean is over tasks, where the makers average over sets and groups.",
        ),
    ),
)


@cache
def _segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba
    segmenter = jieba.Tokenizer()
    # Its own start-up would log, and trust a cache file in the shared temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


def _english_words(text: str) -> list[str]:
    return re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _chinese_words(text: str) -> list[str]:
    words = (word.lower().translate(_PUNCTUATION) for word in _segmenter().cut(text))
    return [bare for word in words if (bare := _CHINESE_PUNCTUATION.sub("", word))]


def _f1(given: Sequence[str], wanted: Sequence[str]) -> float:
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


def _rouge(answer: str, target: str) -> float:
    from rouge import Rouge

    try:
        return float(Rouge(["rouge-l"]).get_scores(answer, target)[0]["rouge-l"]["f"])
    # The makers too give 0 to a text with no sentence, or with one of a thousand words.
    except (ValueError, RecursionError):
        return 0.0


def _class_share(answer: str, target: str, classes: Sequence[str]) -> float:
    """The score of a classification. A class whose name is part of the target's is not counted.

    As in the makers' code, such a class does count if it follows another such class.
    """
    named, is_spared = [], False
    for name in (name for name in classes if name in answer):
        is_spared = not is_spared and name != target and name in target
        if not is_spared:
            named.append(name)
    return 1 / len(named) if target in named else 0.0


def _number_share(answer: str, target: str) -> float:
    numbers = re.findall(r"\d+", answer)
    return numbers.count(re.sub(r"\D", "", target)) / len(numbers) if numbers else 0.0


def _line_likeness(answer: str, target: str) -> float:
    lines = answer.lstrip("\n").split("\n")
    line = next((each for each in lines if not re.search("[`#]|//", each)), "")
    return round(100 * SequenceMatcher(None, line, target).ratio()) / 100


@dataclass(frozen=True)
class Overlap(Grader):
    """Scores the reply by the metric, against its best target. Only a full score is a pass."""

    metric: Metric
    targets: tuple[str, ...]
    classes: tuple[str, ...] = ()
    first_line_only: bool = False

    def check(self) -> None:
        if not all(map(find_spec, _LIBRARIES.get(self.metric, ()))):
            raise missing_extra("longbench", "Scoring LongBench's summaries and Chinese answers")

    async def grade(self, work: Work, grading: Grading) -> Grade:
        answer = work.reply[:MAX_SCORED_CHARACTERS]
        if not answer.strip():
            return NO_ANSWER
        if self.first_line_only:
            answer = answer.lstrip("\n").partition("\n")[0]
        scores = (self.score(answer, target) for target in self.targets)
        best = round(await asyncio.to_thread(lambda: max(scores)), 6)
        return Grade(best == 1, None if best == 1 else "wrong_answer", answer[:500], score=best)

    def score(self, answer: str, target: str) -> float:
        match self.metric:
            case "f1":
                return _f1(_english_words(answer), _english_words(target))
            case "f1_zh":
                return _f1(_chinese_words(answer), _chinese_words(target))
            case "rouge":
                return _rouge(answer, target)
            case "rouge_zh":
                return _rouge(*(" ".join(_segmenter().cut(text)) for text in (answer, target)))
            case "class":
                return _class_share(answer, target, self.classes)
            case "number":
                return _number_share(answer, target)
            case "code":
                return _line_likeness(answer, target)
