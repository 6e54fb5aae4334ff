"""Shows the plan and the result in a terminal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from statistics import fmean, median, median_low

from rich.console import RenderableType
from rich.table import Table

from liftbench.core.comparison import Entry, Leaderboard, Scope
from liftbench.core.journal import add_costs
from liftbench.core.plan import ArmPlan, Plan
from liftbench.core.text import count
from liftbench.core.trial import Run, StepResult, ToolCall, Trial
from liftbench.reports import extensions
from liftbench.reports import wording as say
from liftbench.reports.layout import listed, table, text, warning
from liftbench.reports.leads import show_leads
from liftbench.reports.no_change import outcomes_table
from liftbench.reports.regressions import RunChanges, leading_decision
from liftbench.reports.report import Report
from liftbench.reports.treatments import differences_in, reached_table, show_differences
from liftbench.reports.warnings import warnings_of

_MEASURABLE_SECONDS = 0.1
_MAX_TOOL_ROWS = 20
_MAX_HEADLINES = 6
PER_TRIAL_HEADERS = ("Tokens each", "Time each")
_MEAN_HEADERS = ("Cost", "Tokens", "Lines", "Time")
_MAX_NAMED = 10
_Part = Callable[[Report], Table | None]


def show_plan(plan: Plan) -> Iterator[RenderableType]:
    design = [
        count(plan.tasks, "task"),
        count(len(plan.arms), "arm"),
        count(plan.attempts, "attempt"),
    ]
    trials = count(plan.tasks * len(plan.arms) * plan.attempts, "trial")
    yield text(f"{plan.benchmark}: {' x '.join(design)} = {trials}, {plan.to_run:,} to run", "bold")
    for arm in plan.arms:
        yield from map(text, _arm_lines(arm))
    if plan.user_model:
        yield text(f"Simulated user: {plan.user_model}, for all arms")
    if plan.sandbox:
        how = {"local": " (bubblewrap)", "host": " (no isolation)"}.get(plan.sandbox, "")
        why = f", because {plan.sandbox_reason}" if plan.sandbox_reason else ""
        yield text(f"Sandbox: {plan.sandbox}{how}{why}")
    estimates = [arm.estimate_usd for arm in plan.arms if arm.estimate_usd is not None]
    cost = "no estimate, as not every arm has earlier priced trials"
    if len(estimates) == len(plan.arms):
        user = f" and {say.money(plan.user_estimate_usd)} for the simulated user"
        cost = f"about {say.money(sum(estimates))}{user if plan.user_estimate_usd else ''}"
        cost += ", going by earlier trials"
    elif not plan.spends:
        cost = "no paid model is called"
    yield text(f"Cost: {cost}" + (f"; budget {say.money(plan.budget)}" if plan.budget else ""))
    if plan.until_decided:
        yield text("Each arm stops as soon as it is decided, so these figures are the most.")
    if plan.history:
        yield text(f"{say.history_sentence(plan.history)} The lift is reweighted to undo that.")
    if len(plan.arms) > 1:
        yield from map(text, _design_lines(plan))
        yield from show_differences(
            plan.arms[0].name, {a.name: a.differences for a in plan.arms[1:]}
        )
        yield text("")


def _design_lines(plan: Plan) -> Iterator[str]:
    yield f"The decision will be about {say.SCOPE_NAMES[plan.scope]}."
    better = plan.better_design
    if plan.detectable_lift:
        points = f"{plan.detectable_lift * 100:.0f} points"
        yield f"This run would find a lift of about {points} four times in five."
    elif not plan.until_decided:
        yield f"This run is too small to find a lift reliably{'' if better else '; add tasks'}."
    if better:
        flags = f"--attempts {better.attempts}" + " --scope these_tasks" * better.needs_scope
        trials = count(plan.tasks * len(plan.arms) * better.attempts, "trial")
        yield (
            f"Recommended: {flags} ({trials}), which would find about "
            f"{better.detectable_lift * 100:.0f} points on these tasks."
        )


def show_grading(plan: Plan) -> Iterator[RenderableType]:
    where = f", in the {plan.sandbox} sandbox" if plan.sandbox else ""
    yield text(f"{plan.benchmark}: {count(plan.to_run, 'trial')} to grade{where}", "bold")


def _arm_lines(arm: ArmPlan) -> Iterator[str]:
    agent = "workflow" if arm.steps else arm.agent
    setup = [agent, *arm.kits, arm.model, arm.effort and f"{arm.effort} effort"]
    taken = [arm.resumed and f"{arm.resumed:,} resumed", arm.reused and f"{arm.reused:,} reused"]
    yield f"  {arm.name}: " + ", ".join(str(part) for part in [*setup, *taken] if part)
    for step in arm.steps:
        limit = step.timeout_seconds and f"at most {say.duration(step.timeout_seconds)}"
        parts = [step.agent, step.model, step.effort and f"{step.effort} effort", limit]
        yield f"    step {step.name}: " + ", ".join(str(part) for part in parts if part)
    for server in arm.servers:
        renewed = "a new session" if server.place == "at its URL" else "a new process"
        life = "shared by all trials" if server.shared else f"{renewed} for each trial"
        tools = count(len(server.tools), "tool")
        shown = f", results as {server.render}" if server.render else ""
        yield f"    server {server.name}: {tools}, runs {server.place}, {life}{shown}"


def show_result(report: Report, changes: RunChanges | None = None) -> Iterator[RenderableType]:
    if decision := leading_decision(report, changes):
        yield text(str(decision), "bold")
    if len(headlines := say.headlines(report)) <= _MAX_HEADLINES:  # The tables repeat them.
        yield from (text(line, "" if decision else "bold") for line in headlines)
    else:
        yield from map(text, say.origin_of_tasks(report))
    if report.leaderboard:
        yield from (text(""), *show_leaderboard(report, report.leaderboard))
    if report.is_graded:
        lifts = (lifts_table(report, scope) for scope in say.scopes_shown(report))
        yield from _spaced([arms_table(report), *lifts, ratios_table(report)])
    yield from _spaced(further_tables(report))
    yield from show_differences(report.label(report.run.arms[0]), differences_in(report))
    yield from extensions.terminal_sections(report)
    yield from show_leads(report.leads)
    yield text("")
    yield from map(text, notes_on(report))
    for each in report.comparisons:
        for arm, tasks in ((each.arm, each.wins), (each.control, each.losses)):
            if tasks and len(report.comparisons) == 1:
                yield text(f"{report.named(arm)} did better on: {listed(tasks)}")
    yield text(run_line(report.run), "dim")
    yield from map(warning, warnings_of(report))


def _spaced(tables: Iterable[Table | None]) -> Iterator[RenderableType]:
    for grid in filter(None, tables):
        yield from (text(""), grid)


def further_tables(report: Report) -> list[Table]:
    """The tables that follow the rates and lifts, such as those of attempts and tool use."""
    # An agent can pass with its own tools even though its server does not work, so both are shown.
    tools = (partial(_tools, of_servers=True), partial(_tools, of_servers=False))
    parts: list[_Part] = [_attempts] if report.is_graded else []
    parts += [outcomes_table, reached_table, _conversations, _steps, _patches, _failures, *tools]
    return [grid for part in parts if (grid := part(report))]


def notes_on(report: Report) -> Iterator[str]:
    yield from say.stopping_notes(report)
    if line := guards_line(report.run.trials):
        yield line
    adders = Counter(trial.arm for trial in report.run.trials if "tests_added" in trial.flags)
    if adders:
        tally = ", ".join(f"{times:,} in {report.named(arm)}" for arm, times in adders.items())
        yield f"Trials that added tests of their own, which is no fault and is not graded: {tally}."


def run_line(run: Run) -> str:
    return f"Run {run.id}. Spent: {_spending(run)}."


def _spending(run: Run) -> str:
    besides_arms = {
        "the judge": sum(trial.judge_cost_usd or 0 for trial in run.trials),
        "the simulated user": sum(trial.user_cost_usd or 0 for trial in run.trials),
    }
    parts = ", ".join(f"{say.money(usd)} on {whom}" for whom, usd in besides_arms.items() if usd)
    return say.money(run.spent_usd) + (f" ({parts})" if parts else "")


def arms_table(report: Report) -> Table:
    rows = []
    for name, arm in report.arms.items():
        tokens = [n for trial in report.trials[name] if (n := trial.known_tokens) is not None]
        times = [s for trial in report.trials[name] if (s := trial.known_seconds) is not None]
        counts = (f"{n:,}" for n in (arm.passed, arm.failed, arm.errors))
        each = (
            f"{fmean(tokens):,.0f}" if tokens else "-",
            say.duration(fmean(times)) if times else "-",
        )
        rows.append(
            [report.label(name), *counts, say.percent(arm.score), say.money(arm.cost_usd), *each]
        )
    return table(
        ["Arm", "Passed", "Failed", "Errors", say.measure(report), "Cost", *PER_TRIAL_HEADERS],
        rows,
    )


def lifts_table(report: Report, scope: Scope) -> Table | None:
    rows, has_decisions = [], scope == report.run.scope and len(report.comparisons) > 1
    for each in report.comparisons:
        own = each.in_scope(scope)
        interval = "-" if own.low is None else f"{say.points(own.low)} to {say.points(own.high)}"
        rows.append(
            [
                report.label(each.arm),
                *[each.decision.choice] * has_decisions,
                own.verdict.replace("_", " "),
                say.points(each.lift),
                interval,
                say.p_value(own.p_value),
                f"{len(each.wins):,}",
                f"{len(each.losses):,}",
            ]
        )
    against = f"Against {report.named(report.run.arms[0])}\non {say.SCOPE_NAMES[scope]}"
    words = [against, *["Decision"] * has_decisions, "Verdict"]
    headers = [*words, "Lift", "95% interval", "p", "Wins", "Losses"]
    return table(headers, rows, left=len(words)) if rows else None


def ratios_table(report: Report, known: str | None = None) -> Table | None:
    """A table of each arm's cost, tokens and time relative to the control's.

    The column named `known` holds only the interval, as the reader has been told that ratio.
    """
    measures, rows = ("Cost", "Tokens", "Time"), []
    for each in report.comparisons:
        if each.token_ratio or report.arms[each.control].seconds > _MEASURABLE_SECONDS:
            ratios = (each.cost_ratio, each.token_ratio, each.time_ratio)
            writers = (say.ratio_interval if name == known else say.ratio for name in measures)
            cells = (write(ratio) for write, ratio in zip(writers, ratios, strict=True))
            rows.append([report.label(each.arm), *cells])
    against = f"Relative to {report.named(report.run.arms[0])}"
    return table([against, *measures], rows) if rows else None


def _attempts(report: Report) -> Table | None:
    k = report.run.attempts
    rows = [
        [report.label(name), *map(say.percent, (arm.pass_at_k.get(k), arm.pass_all_k.get(k)))]
        for name, arm in report.arms.items()
    ]
    return table(["Arm", f"pass@{k} (any)", f"pass^{k} (all)"], rows) if k > 1 else None


def _conversations(report: Report) -> Table | None:
    rows = []
    for name, trials in report.trials.items():
        if sent := [(len(t.conversation) + 1) // 2 for t in trials if t.conversation]:
            usd = reduce(add_costs, (trial.user_cost_usd for trial in trials))
            figures = (f"{len(sent):,}", f"{fmean(sent):.1f}", f"{max(sent):,}", say.money(usd))
            rows.append([report.label(name), *figures])
    headers = ["Arm", "Conversations", "User's messages each", "At most", "Simulated user's cost"]
    shown = None if report.run.metadata.get("user_model") else -1
    return table(headers[:shown], [row[:shown] for row in rows]) if rows else None


def _steps(report: Report) -> Table | None:
    rows = []
    for arm, trials in report.trials.items():
        by_name: dict[str, list[StepResult]] = defaultdict(list)
        for step in (step for trial in trials for step in trial.steps):
            by_name[step.name].append(step)
        for name, steps in by_name.items():
            costs = [step.cost_usd for step in steps if step.cost_usd is not None]
            rows.append(
                [
                    report.label(arm),
                    name,
                    f"{len(steps):,}",
                    f"{sum(step.reason is not None for step in steps):,}",
                    say.money(fmean(costs) if len(costs) == len(steps) else None),
                    f"{fmean(step.tokens.total for step in steps):,.0f}",
                    say.duration(fmean(step.seconds for step in steps)),
                ]
            )
    headers = ["Arm", "Step", "Ran", "Failed", "Cost each", *PER_TRIAL_HEADERS]
    return table(headers, rows, left=2) if rows else None


def _patches(report: Report) -> Table | None:
    rows = []
    for name, trials in report.trials.items():
        if patches := [trial.patch for trial in trials if trial.patch]:
            lines = [patch.added + patch.removed for patch in patches if patch.bytes]
            verdicts = [
                t.tests.official for t in trials if t.tests and t.tests.official is not None
            ]
            official = f"{sum(verdicts):,} of {len(verdicts):,}" if verdicts else "-"
            sizes = [
                f"{len(lines):,}",
                f"{len(patches) - len(lines):,}",
                f"{median(lines or [0]):,.0f}",
            ]
            rows.append([report.label(name), *sizes, official])
    headers = ["Arm", "Patches", "Empty", "Median lines", "Resolved officially"]
    shown = None if any(row[-1] != "-" for row in rows) else -1
    return table(headers[:shown], [row[:shown] for row in rows]) if rows else None


def _failures(report: Report) -> Table | None:
    """A table of failures by arm and reason, where reasons vary: patches, and user-named ones."""
    reasons = Counter(
        (trial.arm, trial.failure_reason or trial.reason or "")
        for trial in report.run.trials
        if trial.status != "passed" and (trial.failure_reason or (trial.patch and trial.tests))
    )
    rows = [
        [report.label(arm), reason, f"{times:,}"]
        for name in report.run.arms
        for (arm, reason), times in reasons.most_common()
        if arm == name
    ]
    return table(["Arm", "Failed by", "Trials"], rows, left=2) if rows else None


def _tools(report: Report, *, of_servers: bool) -> Table | None:
    calls: dict[tuple[str, str], list[ToolCall]] = defaultdict(list)
    for trial in report.run.trials:
        for call in trial.calls:
            if bool(call.server) == of_servers:
                calls[trial.arm, call.tool].append(call)
    busiest = sorted(calls.items(), key=lambda item: -len(item[1]))[:_MAX_TOOL_ROWS]
    rows = [
        [
            report.label(arm),
            tool,
            f"{len(made):,}",
            say.percent(sum(call.error for call in made) / len(made)),
            f"{median(call.seconds for call in made) * 1000:,.0f} ms",
            f"{median(call.text_bytes + call.image_bytes for call in made):,.0f} B",
        ]
        for (arm, tool), made in sorted(busiest, key=lambda item: report.run.arms.index(item[0][0]))
    ]
    title = "Server tool" if of_servers else "Agent's own tool"
    headers = ["Arm", title, "Calls", "Failed", "Median time", "Median size"]
    return table(headers, rows, left=2) if rows else None


def show_leaderboard(report: Report, board: Leaderboard) -> Iterator[RenderableType]:
    if not board.entries:
        yield text("No leaderboard: no task was scored in all arms that could be ranked.", "bold")
    else:
        tasks = count(board.tasks, "task")
        yield text(f"Leaderboard on {tasks}, with means for one trial", "bold")
        headers = ("#", "Arm", "", say.measure(report), "95% interval", *_MEAN_HEADERS)
        yield table(headers, [_leaderboard_row(report, entry) for entry in board.entries], left=3)
        yield text(
            "= marks the leader and the arms that cannot be told from it. "
            "$ marks an arm when no other passes as much for less."
        )
    yield from map(text, _leaderboard_notes(report, board))


def _leaderboard_row(report: Report, entry: Entry) -> list[str]:
    return [
        str(entry.rank),
        report.label(entry.arm),
        (" " if entry.standing == "behind" else "=") + ("$" if entry.on_frontier else ""),
        say.percent(entry.rate),
        f"{entry.low * 100:.0f} to {entry.high * 100:.0f}%",
        say.money(entry.cost_usd),
        f"{entry.tokens:,.0f}" if entry.tokens or entry.cost_usd == 0 else "-",
        "-" if entry.patch_lines is None else f"{entry.patch_lines:,.0f}",
        say.duration(entry.seconds) if entry.seconds or not report.is_imported else "-",
    ]


def _leaderboard_notes(report: Report, board: Leaderboard) -> Iterator[str]:
    entries = board.entries
    if entries[1:] and report.run.scope == "these_tasks":
        yield "Unlike the decision, the leaderboard is about tasks like these."
    if entries[1:] and not any(entry.standing == "behind" for entry in entries):
        yield "Allowing for all pairs, no arm is behind the leader, so this order may be chance."
    if entries and board.tasks_left_out:
        yield f"Left out, as not every arm was scored on them: {count(board.tasks_left_out, 'task')}."
    kinds = {
        "Not ranked, for errors, a leak or lack of a scored trial": board.unranked,
        "Not compared by cost, as theirs is unknown": [
            entry.arm for entry in entries if entry.cost_usd is None
        ],
        "Behind only if the errors are left out": [
            entry.arm for entry in entries if entry.errors_could_change_standing
        ],
    }
    for kind, arms in kinds.items():
        if arms:
            yield f"{kind}: {listed([report.named(arm) for arm in arms])}."


def guards_line(trials: Iterable[Trial]) -> str | None:
    counts = {t.task: t.tests.guards for t in trials if t.tests and t.tests.guards is not None}
    if not counts:
        return None
    fewest = sorted(counts, key=lambda task: (counts[task], task))[:_MAX_NAMED]
    named = ", ".join(f"{counts[task]:,} in task {task}" for task in fewest)
    if len(counts) > _MAX_NAMED:
        named = f"a median of {median_low(counts.values()):,}; the fewest are {named}"
    return f"Tests that a patch must not break: {named}."
