"""RepoQA's search for a needle function, by Liu et al."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from liftbench.core.errors import UsageError, missing_extra, suggest
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.core.text import encodable
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import FILE_HINT, NO_ANSWER
from liftbench.replies.code_blocks import code_blocks
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.attachments import row_files
from liftbench.tasks.questions import MaterialOptions, answer_task
from liftbench.tasks.rows import Record, Row, read_json

LEAST_SIMILARITY = 0.8
_RELEASE = "github:evalplus/repoqa_release@e3a571033de99d0b9dcaccd25577a75d4b1c70b1"
_REQUEST = "Find the function that is described, and copy all of it, unchanged, into a code block."
FUNCTION_NODES = {
    "python": "(function_definition)",
    "java": "(method_declaration)",
    "typescript": "(function_declaration)",
    "rust": "(function_item)",
    "cpp": "(function_definition declarator: (function_declarator declarator: (identifier)))",
    "go": "(function_declaration)",
}
_MAX_CHARACTERS = 100_000


class RepoQaOptions(MaterialOptions):
    characters: int = Field(56_000, ge=100, description="How much code the prompt holds.")


class _Needle(BaseModel):
    name: str
    path: str
    start_line: int
    end_line: int
    description: str


class _Repository(BaseModel):
    repo: str
    content: dict[str, str]
    dependency: dict[str, list[str]]
    needles: list[_Needle] = []


@dataclass(frozen=True)
class _Code:
    """A repository's source code, which all of its tasks share."""

    source: _Repository
    comment: str
    place: str

    @cached_property
    def workspace(self) -> Workspace:
        row = Row(self.place, 0, {"content": self.source.content}, Path())
        return Workspace(row_files(row, "content"))

    @cached_property
    def functions(self) -> tuple[tuple[str, str], ...]:
        return tuple((each.name, self._body(each)) for each in self.source.needles)

    def _body(self, needle: _Needle) -> str:
        lines = self.source.content[needle.path].split("\n")
        return encodable("\n".join(lines[needle.start_line : needle.end_line]))

    @cached_property
    def joined(self) -> tuple[str, dict[str, int]]:
        """All files, each after those that it imports, and where each one's text begins."""
        content, parts, starts, size = self.source.content, [], {}, 0
        for path in _imports_first(self.source.dependency, [n.path for n in self.source.needles]):
            if path in content:
                heading = f"{self.comment} Path: {path}\n"
                starts[path] = size + len(heading)
                parts.append(f"{heading}{content[path]}\n")
                size += len(parts[-1])
        return "".join(parts), starts

    def around(self, number: int, characters: int) -> str:
        """About `characters` of code around a needle, which is a function that a task asks for.

        The needles of one repository lie at evenly spaced depths in their excerpts.
        """
        (text, starts), needle = self.joined, self.source.needles[number]
        above = self.source.content[needle.path].split("\n")[: needle.start_line]
        start = starts[needle.path] + sum(len(line) + 1 for line in above)
        length = len(self.functions[number][1])
        depth = (number + 0.5) / len(self.source.needles)
        before = max(round(characters * depth - length / 2), 0)
        after = max(characters - length - before, 0)
        first = text.rfind("\n", 0, max(start - before, 0)) + 1
        last = text.find("\n", start + length + after)
        return encodable(text[first : last if last >= 0 else None])


def _imports_first(imports: Mapping[str, Sequence[str]], more: Sequence[str]) -> Iterator[str]:
    seen: set[str] = set()
    trail = [("", iter([*imports, *more]))]
    while trail:
        path, pending = trail[-1]
        if (new := next((each for each in pending if each not in seen), None)) is None:
            trail.pop()
            yield path
        else:
            seen.add(new)
            trail.append((new, iter(imports.get(new, ()))))


def _checked(place: str, data: Any) -> _Repository:
    try:
        source = _Repository.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"{place}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    for needle in source.needles:
        lines = source.content.get(needle.path, "").split("\n")
        if not "".join(lines[needle.start_line : needle.end_line]).strip():
            raise UsageError(f"{place}: {needle.name} is not at its lines of {needle.path}")
    return source


def _read(path: Path) -> Iterator[Record]:
    languages = read_json(path)
    if not (isinstance(languages, dict) and all(isinstance(v, list) for v in languages.values())):
        raise UsageError(f"{path}: expected a list of repositories for each language")
    for language, repositories in languages.items():
        if language not in FUNCTION_NODES:
            hint = suggest(language, FUNCTION_NODES)
            raise UsageError(f"{path}: no grammar for '{language}'; {hint}")
        for count, data in enumerate(repositories, 1):
            place = f"{path}, {language} repository {count}"
            source = _checked(place, data)
            code = _Code(source, "#" if language == "python" else "//", place)
            shared = {"language": language, "repo": source.repo}
            for number in range(len(source.needles)):
                yield f"{place}, needle {number + 1}", {**shared, "code": code, "number": number}


def _task(row: Row, options: RepoQaOptions) -> Task:
    code: _Code = row.raw("code")
    number, language = row.raw("number"), row.text("language")
    name, body = code.functions[number]
    wanted = f"Description of the function:\n{encodable(code.source.needles[number].description)}"
    if options.material == "files":
        prompt = f"A repository is in your working directory.\n\n{wanted}\n\n{_REQUEST} {FILE_HINT}"
        workspace = code.workspace
    else:
        prompt = "\n\n".join([_REQUEST, code.around(number, options.characters), wanted, _REQUEST])
        workspace = None
    grader, reference = Needle(language, name, code.functions), f"```{language}\n{body}\n```"
    return answer_task(f"repoqa_{row.index}", prompt, grader, reference, workspace)


REPOQA = Benchmark(
    name="repoqa",
    summary="600 functions to find in long code by their description",
    dataset=f"{_RELEASE}/repoqa-2024-06-23.json.gz",
    columns=(),
    to_task=_task,
    read=_read,
    options=RepoQaOptions,
    filters={"category": "language"},
    card=Card(
        makers="Liu et al., EvalPlus",
        size="600 functions: 10 in each of 10 repositories in 6 languages. Its one file, of 72 MB, "
        "is read whole",
        metric="Accuracy. Of the repository's ten functions, the one in the reply must be nearest "
        f"to the wanted one, with a BLEU of at least {LEAST_SIMILARITY}",
        licence="Apache-2.0; the code keeps its projects' licences",
        checked="On cases of our own only, in all six languages and beside the makers' grader. "
        "The real file is unchecked",
        needs=("The `repoqa` extra",),
        departures=(
            "The code is measured in characters, where the makers count 16,384 of CodeLlama's "
            "tokens. It is one unbroken stretch; they keep the top of the first file.",
            "The instruction is in other words, and the grammars are newer.",
        ),
    ),
)


@cache
def _grammar(language: str) -> tuple[Any, Any]:
    from tree_sitter import Language, Query

    module = import_module(f"tree_sitter_{language}")
    load = module.language_typescript if language == "typescript" else module.language
    grammar = Language(load())
    return grammar, Query(grammar, f"{FUNCTION_NODES[language]} @function")


def function_in(reply: str, language: str) -> str:
    """The first function in a code block; else the first block; else the whole reply."""
    from tree_sitter import Parser, QueryCursor

    grammar, query = _grammar(language)
    blocks = [block.code for block in code_blocks(reply)]
    for block in blocks:
        source = block.encode(errors="replace")
        tree = Parser(grammar).parse(source)
        if found := QueryCursor(query).captures(tree.root_node).get("function"):
            first = min(found, key=lambda node: (node.start_byte, -node.end_byte))
            return source[first.start_byte : first.end_byte].decode(errors="replace")
    return blocks[0] if blocks else reply.strip()


def similarity(given: str, wanted: str) -> float:
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    smoothing = SmoothingFunction().method4
    return float(sentence_bleu([wanted.split()], given.split(), smoothing_function=smoothing))


@dataclass(frozen=True)
class Needle(Grader):
    """Passes if the reply's function is nearest to the wanted one by BLEU, and near enough."""

    language: str
    name: str
    needles: tuple[tuple[str, str], ...]
    """The name and code of each function that the repository is asked about."""

    def check(self) -> None:
        if not all(map(find_spec, ("nltk", "tree_sitter", f"tree_sitter_{self.language}"))):
            raise missing_extra("repoqa", "Grading RepoQA")

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not work.reply.strip():
            return NO_ANSWER
        return await asyncio.to_thread(self._grade, work.reply[:_MAX_CHARACTERS])

    def _grade(self, reply: str) -> Grade:
        given = function_in(reply, self.language)
        scored = [(similarity(given, code), name) for name, code in self.needles]
        best, nearest = max(scored, key=lambda each: each[0])
        passed = nearest == self.name and best >= LEAST_SIMILARITY
        detail = f"nearest to {nearest}, with a BLEU of {best:.2f}" if best else "like no function"
        return Grade(passed, None if passed else "wrong_answer", given[:500], detail)
