"""What a reader must know before trusting a verdict."""

from collections import Counter
from collections.abc import Iterator

from liftbench.core.causes import CAUSES
from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.reports.layout import listed
from liftbench.reports.report import Report, is_error
from liftbench.reports.treatments import treatment_warnings
from liftbench.reports.wording import duration, headlines, percent

_NOTABLE_FAILURE_RATE = 0.10
_DEFERRED_HINT = " The agent hid them behind its tool search; see the option defer_tools."
_BROKEN_TASK_HINT = " --check-reference sets such tasks aside; see also grading_network."
_MAX_ARMS_NAMED = 4  # With more arms, only those that have the flag are named.
_BEFORE_RESUMING = {
    "budget": "Raise the budget, then add",
    "tools_refused": "Mend that, then add",
    "treatment_missing": "Mend that, then add",
}
_FLAGS = {
    **{name: cause.meaning for name, cause in CAUSES.items() if cause.graded},
    "result_refused": "a result was a bare JSON value, which Gemini CLI turns into an error",
    "skill_names_only": "the agent showed the model a skill's name without its description",
    "server_crashed": "a server stopped while the agent was working",
    "call_lost": "the connection to a server broke during a call that could not be repeated",
    "tools_changed": "a server's tool list differed from the run's start",
    "tried_again": "the first try failed its tests, so the agent got another",
    "max_turns": "the simulated user had more to say, but had used up its turns",
    "setup_failed": "a server's setup_command failed",
    "tests_changed": "changes to tests or their configuration were left out of grading",
    "results_forged": "the test log shows passes that the tests did not give",
    "not_rebuilt": "the patch needs a build, which failed without network; see grading_network",
    "patch_redacted": "the patch held a secret, which is blanked in its exported copies",
    "fix_leaked": "a server gave the agent the reference fix",
    "graded_in_place": "the tests ran in the agent's own sandbox, where it could have tampered with them",
    "built_image": "the image was built here from the task's published Dockerfile",
    "generic_environment": "the environment is a plain install of the repository, not the official one",
    "handover_not_kept": "a step's handover folder was too large or unreadable, so it has no copy",
    "post_failed": "a post command failed",
    "model_refused": "the agent asked for a model that is not in its arm's other_models",
    "self_reported": "the agent had a login of its own, so its usage is its own word",
    "unknown_model": "Codex does not know the model, and used a plainer prompt and tools",
    "unread_events": "some of the CLI's events had a shape that liftbench does not know",
    "plain_mode": "Claude Code turned features off after the provider rejected requests",
    "render_failed": "a result went to the model as sent; the server's log says why",
    "tool_timeout": "a tool call timed out",
    "result_truncated": "a tool's result was too long, and was cut",
    "command_timeout": "a command ran out of time",
    "command_memory": "a command ran out of memory",
    "command_processes": "a command started too many processes",
    "command_output": "a command wrote too much output",
    "partial_usage": "a model call was cut off, so its usage is missing",
    "usage_missing": "the provider reported no usage",
}


def warnings_of(report: Report) -> list[str]:
    found = [*filter(None, [report.search_note]), *_completeness(report), *_flags(report)]
    for name, trials in report.trials.items():
        found += [*_errors(report, name, trials), *_server_use(report, name, trials)]
        found += [*_renderings(report, name, trials), *treatment_warnings(report, name, trials)]
        found += [*_refusals(report, name, trials), *_older_trials(report, name, trials)]
    retry = "" if report.is_imported else "; --resume retries them"
    found += [
        f"The errors could change the verdict on {report.named(each.arm)}{retry}."
        for each in report.comparisons
        if (each.errors_could_change_verdict or each.awaits_retries) and each.verdict != "invalid"
    ]
    return [
        *found,
        *_copies(report),
        *_floor_or_ceiling(report),
        *_prices(report),
        *report.run.warnings,
    ]


def why_untrusted(report: Report) -> str:
    """Says why the run is incomplete or cannot be trusted, which is what exit code 3 means."""
    reasons = [*_completeness(report)]
    reasons += [line for line in headlines(report) if "has no verdict" in line]
    for name, trials in report.trials.items():
        reasons += _errors(report, name, trials)
    return "\n".join([f"Run {report.run.id} is incomplete or cannot be trusted.", *reasons])


def _completeness(report: Report) -> Iterator[str]:
    run = report.run
    if run.stopped:
        scored = sum(trial.status != "error" for trial in run.trials)
        detail = "" if run.stopped == "interrupted" else f" ({run.stopped_detail})"
        first = _BEFORE_RESUMING.get(run.stopped, "Add")
        yield (
            f"Only {scored:,} of {count(run.planned, 'trial')} were scored: "
            f"{CAUSES[run.stopped].meaning}{detail}. {first} --resume to continue."
        )


def _flags(report: Report) -> Iterator[str]:
    counts = {
        arm: Counter(flag for trial in trials for flag in trial.flags)
        for arm, trials in report.trials.items()
    }
    for flag, meaning in _FLAGS.items():
        times = {arm: counts[arm][flag] for arm in counts}
        if not any(times.values()):
            continue
        named = [arm for arm, n in times.items() if n or len(times) <= _MAX_ARMS_NAMED]
        tally = ", ".join(f"{times[arm]:,} in {report.named(arm)}" for arm in named)
        line = f"Trials flagged {flag} ({meaning}): {tally}."
        if flag in CAUSES and len(set(times.values())) > 1:
            line += f" This counts against {report.named(max(times, key=times.__getitem__))} most."
        if flag == "request_rejected":
            line += _example([trial for trial in report.run.trials if trial.reason == flag])
        yield line


def _was(number: int) -> str:
    return "was" if number == 1 else "were"


def _example(trials: list[Trial]) -> str:
    detail = next((trial.detail for trial in trials if trial.detail), None)
    return f" For example: {' '.join(detail.split())[:300]}" if detail else ""


def _errors(report: Report, arm: str, trials: list[Trial]) -> Iterator[str]:
    errors = [trial for trial in trials if is_error(trial)]
    for reason, times in Counter(trial.reason or "" for trial in errors).most_common():
        if not CAUSES[reason].stops_run:
            yield (
                f"In {report.named(arm)}, {count(times, 'error')} {_was(times)} left out of the pairs, because "
                f"{CAUSES[reason].meaning}.{_example([t for t in errors if t.reason == reason])}"
                + _BROKEN_TASK_HINT
                * (reason == "broken_task")
            )


def _server_use(report: Report, arm: str, trials: list[Trial]) -> Iterator[str]:
    scored = [trial for trial in trials if trial.status != "error"]
    for server in dict.fromkeys(name for trial in scored for name in trial.servers):
        calls = [call for trial in scored for call in trial.calls if call.server == server]
        failed = sum(call.error for call in calls)
        label = report.named(arm)
        if unseen := sum(not trial.servers[server].offered for trial in scored if trial.turns):
            yield f"In {label}, the model was shown no tool of {server} in {count(unseen, 'trial')}."
        if not calls and "suite" not in report.run.metadata:
            yield (
                f"In {label}, the server's tools were never called ({server}), "
                "so the result says nothing about what they do."
                + _DEFERRED_HINT
                * any(trial.servers[server].deferred for trial in scored)
            )
        elif calls and failed / len(calls) >= _NOTABLE_FAILURE_RATE:
            yield (
                f"In {label}, {failed:,} of {count(len(calls), 'call')} to {server} failed "
                f"({percent(failed / len(calls))})."
                + " A pass may owe nothing to it."
                * any(t.status == "passed" for t in scored)
            )


def _renderings(report: Report, arm: str, trials: list[Trial]) -> Iterator[str]:
    for server in report.servers(arm):
        calls = [call for trial in trials for call in trial.calls if call.server == server["name"]]
        if server.get("render") and calls and not any(call.rendered for call in calls):
            yield (
                f"In {report.named(arm)}, no result of {server['name']} was converted, so the result "
                f"says nothing about {server['render']}. Only JSON objects and arrays are."
            )


def _refusals(report: Report, arm: str, trials: list[Trial]) -> Iterator[str]:
    if refused := Counter(what for trial in trials for what in trial.refused):
        listed = ", ".join(f"{what} ({count(n, 'trial')})" for what, n in refused.most_common(5))
        yield f"In {report.named(arm)}, the gateway refused {listed}."


def _older_trials(report: Report, arm: str, trials: list[Trial]) -> Iterator[str]:
    run = report.run
    old = [trial.ended for trial in trials if trial.run not in (run.id, "")]
    if old and "regrades" not in run.metadata:
        how = "reused" if run.metadata["arms"][arm]["reused"] else "resumed"
        yield (
            f"In {report.named(arm)}, {count(len(old), 'trial')} {_was(len(old))} {how} from earlier runs, "
            f"up to {duration(run.started - min(old))} old."
        )


def _floor_or_ceiling(report: Report) -> Iterator[str]:
    passed = sum(arm.passed for arm in report.arms.values())
    failed = [trial for trial in report.run.trials if trial.status == "failed"]
    if failed and not passed:
        yield f"Nothing passed: the tasks may be too hard or the grader broken.{_example(failed)}"
    elif passed and not failed and report.comparisons and not _aims_at_price(report):
        yield "Everything passed: these tasks are too easy to show a lift."


def _aims_at_price(report: Report) -> bool:
    """Whether any arm is adopted, or costs less than the control.

    Equal passes are then the aim, and no fault of the tasks.
    """
    return any(
        each.decision.choice == "adopt" or (each.price_ratio and each.price_ratio.value < 1)
        for each in report.comparisons
    )


def _copies(report: Report) -> Iterator[str]:
    if names := [report.named(each.arm) for each in report.comparisons if each.attempts_are_copies]:
        yield (
            f"In the comparison of {listed(names)}, most attempts repeat another exactly, as with a "
            "cache or a temperature of 0. They count as one, so more attempts will not help."
        )


def _prices(report: Report) -> Iterator[str]:
    if report.is_imported:  # Its costs are the other tool's, and no price given here changes them.
        return
    arms = report.run.metadata.get("arms", {})
    unpriced = {
        model
        for trial in report.run.trials
        if trial.cost_usd is None and trial.turns and "usage_missing" not in trial.flags
        for model in [s.model for s in trial.steps if s.cost_usd is None]
        or [arms[trial.arm]["model"]]
        if model
    }
    if user := report.run.metadata.get("user_model"):
        unpriced |= {user for trial in report.run.trials if trial.user_cost_usd is None}
    where = "in pricing.yaml" if report.run.metadata.get("evaluation") else "under `prices:`"
    for model in sorted(unpriced):
        yield f"The price of {model} is unknown; give it {where} to compare costs."
