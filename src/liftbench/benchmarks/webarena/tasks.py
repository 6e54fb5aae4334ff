"""WebArena: tasks on a shop, its back office, a forum, GitLab, a map and Wikipedia."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, Field

from liftbench.benchmarks.task_folders.reading import checked
from liftbench.benchmarks.webarena.browser import Browser, Reset
from liftbench.benchmarks.webarena.grader import Answer, Content, WebChecks
from liftbench.benchmarks.webarena.sites import ACCOUNTS, Look
from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.core.text import count, map_text
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.rows import Row

SiteName = Literal["shopping", "shopping_admin", "reddit", "gitlab", "map", "wikipedia"]
_SITE = re.compile(f"__({'|'.join(get_args(SiteName)).upper()})__")
_READ_ONLY = {"map", "wikipedia"}
_PROMPT = """\
Do this task in the web browser, which is already open at {start}{logged_in}. \
Use only these sites: {sites}.

Task: {intent}

Leave the browser on the page where you finish. End your reply with `Answer:` at the start of a \
line, and then only what the task asks you to find, if anything. If the task cannot be done, \
the answer is N/A."""


class WantedText(BaseModel, extra="forbid"):
    exact_match: str | None = None
    must_include: tuple[str, ...] = ()


class Answers(WantedText):
    fuzzy_match: Literal["N/A"] | tuple[str, ...] = ()


class PageKeys(BaseModel):
    url: str
    locator: str
    prep_actions: tuple[str, ...] = ()
    required_contents: WantedText


class EvalKeys(BaseModel):
    eval_types: list[Literal["string_match", "url_match", "program_html"]] = Field(min_length=1)
    reference_answers: Answers | None = None
    string_note: str = ""
    reference_url: str | None = None
    url_note: Literal["GOLD in PRED"] = "GOLD in PRED"
    program_html: list[PageKeys] | None = None


class TaskKeys(BaseModel):
    task_id: int | str
    intent: str = Field(min_length=1)
    sites: list[str]
    start_url: str = Field(min_length=1)
    storage_state: str | None = None
    geolocation: None = None
    eval: EvalKeys


def _address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise ValueError("must be an address such as http://host:7770")
    return url.rstrip("/")


class WebOptions(Options):
    sites: dict[SiteName, Annotated[str, AfterValidator(_address)]] = Field(
        {},
        description="The address of each site that you host: `shopping`, `shopping_admin`, "
        "`reddit`, `gitlab`, `map`, `wikipedia`. Tasks on the others are set aside.",
    )
    reset_command: str | None = Field(
        None,
        description="A shell command that restores the sites, and returns when they answer. "
        "Without it, tasks that change a site are set aside.",
    )
    judge: bool = Field(True, description="`false` sets aside the tasks that need a judge.")
    settle_seconds: float = Field(
        3, ge=0, le=600, description="How long a page is given before it is read for grading."
    )
    browser: str | None = Field(
        None, description="Chromium's program, in place of the one on PATH or Playwright's."
    )

    def adjust(self, benchmark: Benchmark) -> Benchmark:
        return replace(
            benchmark,
            to_task=partial(_task, Reset(self.reset_command)),
            screen=partial(_screen, self),
            needs_judge=self.judge,
        )


def _config(row: Row, options: WebOptions) -> TaskKeys:
    addresses: dict[str, str] = {name.upper(): url for name, url in options.sites.items()}
    values = map_text(dict(row.values), partial(_SITE.sub, lambda m: addresses.get(m[1], m[0])))
    return checked(TaskKeys, values, row.place)


def _logins(config: TaskKeys) -> list[str]:
    """The sites to log in to, from the cookie file's name, such as gitlab.reddit_state.json."""
    name = PurePosixPath(config.storage_state or "").name.rpartition("_")[0]
    return name.split(".") if name else []


def _looks(config: TaskKeys) -> list[tuple[Look, Content]]:
    targets = config.eval.program_html if "program_html" in config.eval.eval_types else None
    return [
        (
            Look(each.url, each.locator, each.prep_actions),
            Content(each.required_contents.exact_match, each.required_contents.must_include),
        )
        for each in targets or ()
    ]


def _answer(config: TaskKeys) -> Answer | None:
    wanted = config.eval.reference_answers
    if not (wanted and "string_match" in config.eval.eval_types):
        return None
    if wanted.fuzzy_match == "N/A":
        return Answer(why_impossible=config.eval.string_note)
    return Answer(wanted.exact_match, wanted.must_include, wanted.fuzzy_match)


def _sites(row: Row, config: TaskKeys) -> list[str]:
    named = (name.lower() for name in _SITE.findall(str(row.values)))
    shop = ("shopping" for look, _ in _looks(config) if look.needs_shop)
    return sorted({*config.sites, *_logins(config), *named, *shop})


def _changes_sites(config: TaskKeys) -> bool:
    return bool(_looks(config)) and not set(config.sites) <= _READ_ONLY


def _fault(config: TaskKeys) -> str | None:
    """Why the task cannot be run, or None. An empty check counts, as it would pass every trial."""
    evaluation = config.eval
    targets = evaluation.program_html or ()
    is_there = {
        "string_match": evaluation.reference_answers not in (None, Answers()),
        "url_match": evaluation.reference_url,
        "program_html": targets and all(each.required_contents != WantedText() for each in targets),
    }
    empty = (kind for kind in evaluation.eval_types if not is_there[kind])
    faults = [
        *(f"its {kind} has nothing to match" for kind in empty),
        *(f"`{look.unknown}` is not the makers'" for look, _ in _looks(config) if look.unknown),
        *(f"there is no login for {site}" for site in _logins(config) if site not in ACCOUNTS),
    ]
    return next(iter(faults), None)


def _lack(row: Row, config: TaskKeys, options: WebOptions) -> str | None:
    answer = _answer(config) or Answer()
    if missing := [name for name in _sites(row, config) if name not in options.sites]:
        return f"benchmark_options.sites has no {missing[0]}"
    if _changes_sites(config) and not options.reset_command:
        return "the sites would be changed, and there is no benchmark_options.reset_command"
    if (answer.meanings or answer.why_impossible is not None) and not options.judge:
        return "a judge is needed"
    return None


def _screen(
    options: WebOptions, rows: Iterable[Row], asked: Sequence[str], warnings: list[str]
) -> Iterator[Row]:
    usable, aside = [], defaultdict(list)
    for row in rows:
        config = _config(row, options)
        if not (why := _fault(config) or _lack(row, config, options)):
            usable.append(row)
        elif (name := f"webarena_{config.task_id}") in asked:
            raise UsageError(f"{name} cannot be run: {why}")
        else:
            aside[why].append(str(config.task_id))
    if aside and not usable:
        raise UsageError(f"no task can be run: {'; '.join(aside)}")
    for why, ids in () if asked else aside.items():
        warnings.append(f"Set aside {count(len(ids), 'task')}, as {why}: {', '.join(ids)}.")
    yield from usable


def _task(reset: Reset, row: Row, options: WebOptions) -> Task:
    config = _config(row, options)
    needed, looks, answer = _sites(row, config), _looks(config), _answer(config)
    url = config.eval.reference_url if "url_match" in config.eval.eval_types else None
    browser = Browser(
        start_urls=tuple(config.start_url.split(" |AND| ")),
        sites=tuple(sorted(each for each in options.sites.items() if each[0] in needed)),
        logins=tuple(_logins(config)),
        looks=tuple(look for look, _ in looks),
        checks_url=bool(url),
        changes_sites=_changes_sites(config),
        reset=reset,
        settle_seconds=options.settle_seconds,
        program=options.browser,
    )
    prompt = _PROMPT.format(
        start=" and, in another tab, ".join(browser.start_urls),
        logged_in=" and logged in" * bool(browser.logins),
        sites=", ".join(f"{name} at {address}" for name, address in browser.sites),
        intent=config.intent,
    )
    return Task(
        f"webarena_{config.task_id}",
        prompt,
        WebChecks(config.intent, answer, url, tuple(content for _, content in looks)),
        reference=_reference(answer) if answer and not browser.is_examined else None,
        world=browser,
    )


def _reference(answer: Answer) -> str:
    parts = filter(None, (answer.exact, *answer.phrases, *answer.meanings))
    return f"Answer: {', '.join(parts) or 'N/A'}"


WEBARENA = Benchmark(
    "webarena",
    "tasks in a browser, on sites that you host",
    dataset="github:web-arena-x/webarena@f62e0b99bc7d9e0cd996d0cf5ebb2225780ec279"
    "/config_files/test.raw.json",
    columns=("task_id", "intent", "sites", "start_url", "eval"),
    to_task=partial(_task, Reset(None)),
    limits={"max_iterations": 30, "timeout_seconds": 1800},
    caveat="The agent steers a browser on this machine, which reaches all that the machine does.",
    options=WebOptions,
    needs_judge=True,
    filters={"category": "sites", "tags": lambda row: "+".join(row.raw("eval")["eval_types"])},
    card=Card(
        makers="Zhou et al., Carnegie Mellon University",
        size="812 tasks",
        metric="success: the answer, the last address and the pages pass all of the task's checks",
        licence="Apache-2.0",
        checked="all real rows load, and their string, address and content rules agree with the "
        "makers' code. In the 212 that need only a reply and no judge, each reference passes and "
        "no empty answer does. Logins and page checks ran only on a small site of our own, never "
        "on the real sites",
        needs=(
            "the makers' sites, hosted by you",
            "Chromium, and a browser MCP server that attaches to `{cdp_url}`",
            "a judge model for 118 tasks",
            "the `webarena` extra",
        ),
        departures=(
            "The agent has its server's tools, and 30 model calls in place of 30 actions.",
            "The answer is what follows `Answer:` in the reply, or else the whole reply.",
            "The last page is the open tab that navigated last. If the agent closed the browser, "
            "that address is loaded again.",
            "The judge is your model with our wording, not GPT-4 with the makers'.",
            "The sites are restored after each task with a page check, not once after all 812.",
            "The prompt lists the task's sites, in place of the makers' home page.",
            "A one-character answer is looked for among words split without NLTK's trained model.",
        ),
    ),
)
