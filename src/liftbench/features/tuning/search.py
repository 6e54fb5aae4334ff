"""Looks for better texts with GEPA. It is given the training and validation tasks, and no others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any, Protocol

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.core.data_loader import DataLoader

from liftbench.core.trial import Trial
from liftbench.features.tuning import rewriter
from liftbench.features.tuning.copying import CopyCheck
from liftbench.features.tuning.split import Goal
from liftbench.features.tuning.texts import Candidate, Texts

_TASKS_IN_A_ROUND = 4
_VALIDATION_TRIALS = 12
"""With fewer tasks than this, each is tried more than once."""
_WEIGHT_OF_TOKENS = 0.1
"""For the goal `tokens`, halving them is worth five points of pass rate."""
_REFUSED = -10.0
Scores = dict[str, float]
"""By task. A task whose trials all ended in errors has none."""


class Stop(BaseException):
    """Ends the search. GEPA would catch an Exception, and go on."""


class OutOfBudget(Stop):
    """The search has used its share, and its best candidate so far is the winner."""


class _Failed(Stop):
    """Carries an exception out of GEPA's loop, as its `__cause__`."""


class Steps(Protocol):
    """The work that costs money. Each method may raise `Stop`."""

    def run(
        self, label: str, candidate: Candidate, tasks: Sequence[str], attempts: int
    ) -> Sequence[Trial] | None:
        """Runs the tasks with the candidate's texts. None if agent or provider refuses them."""

    def describe(self, trial: Trial) -> str:
        """One of the last run's trials, as the rewriter reads it."""

    def ask(self, request: str) -> str: ...

    def can_afford(self, trials: int) -> bool:
        """Whether the budget has room for this many trials, and for the sealed test."""


@dataclass(frozen=True)
class Size:
    """A search's tasks and rounds, and the numbers of trials that follow from them."""

    training: Sequence[str]
    validation: Sequence[str]
    rounds: int

    @property
    def batch(self) -> int:
        return min(_TASKS_IN_A_ROUND, len(self.training))

    @property
    def attempts(self) -> int:
        return -(-_VALIDATION_TRIALS // len(self.validation))

    @property
    def of_validation(self) -> int:
        return len(self.validation) * self.attempts

    @property
    def of_round(self) -> int:
        return 2 * self.batch + self.of_validation

    @property
    def most_trials(self) -> int:
        return self.of_validation + self.rounds * self.of_round


@dataclass(frozen=True)
class _Batches:
    """Draws each round's training tasks for GEPA, without repeats.

    GEPA's own sampler fills up the last batch of a small training set with repeats.
    """

    size: int
    random: Random

    def next_minibatch_ids(self, loader: DataLoader[Any, Any], state: object) -> list[Any]:
        return self.random.sample(loader.all_ids(), self.size)


@dataclass(frozen=True)
class Validated:
    """A candidate, with its mean results on the validation tasks."""

    candidate: Candidate
    score: float
    passes: float
    tokens: float


@dataclass
class Search:
    """Runs GEPA's search for better texts. It is also GEPA's adapter and its logger."""

    texts: Texts
    size: Size
    goal: Goal
    steps: Steps
    check: CopyCheck
    say: Callable[[str], None]
    validated: list[Validated] = field(default_factory=list)
    """The original comes first."""
    round: int = 0

    def __post_init__(self) -> None:
        self._trials_run = 0
        self._usual_tokens = 0.0
        self._rewritten: Counter[str] = Counter()
        self._of_original: Scores = {}
        self._of_parent: Scores = {}
        self._parents_trials: Sequence[Trial] = ()
        self._is_child_next = False
        self._shown = self.texts
        """Those of the texts that the agent has not been seen to keep from its model."""

    def find_winner(self, seed: int) -> Candidate:
        """Runs the search, and returns the best rewrite if it beat the original in validation.

        Otherwise it returns the original.
        """
        try:
            optimize(
                self.texts.original,
                list(self.size.training),
                list(self.size.validation),
                adapter=self,  # type: ignore[arg-type]
                batch_sampler=_Batches(self.size.batch, Random(seed)),
                skip_perfect_score=False,
                module_selector="all",
                stop_callbacks=self._is_over,  # type: ignore[arg-type]
                logger=self,
                seed=seed,
            )
        except OutOfBudget:
            self.say("The search has used its share of the budget.")
        except _Failed as failed:
            raise failed.__cause__ or failed from None
        if not self.validated:
            return self.texts.original
        most = self.validated[0].tokens if self.goal == "tokens" else float("inf")
        rewrites = [each for each in self.validated[1:] if each.tokens < most]
        better = [each for each in rewrites if each.score > self.validated[0].score + 1e-9]
        best = max(better, key=lambda each: (each.score, -each.tokens), default=self.validated[0])
        return best.candidate

    def _is_over(self, state: object) -> bool:
        is_perfect = self.goal == "passes" and any(each.passes >= 1 for each in self.validated)
        has_room = self._trials_run + self.size.of_round <= self.size.most_trials
        if is_perfect or self.round >= self.size.rounds or not (has_room and self._shown.by_name):
            return True
        if not self.steps.can_afford(self.size.of_round):
            raise OutOfBudget
        return False

    def log(self, message: str) -> None:
        """Discards GEPA's log, whose scores mislead, since the candidates were chosen by them."""

    def evaluate(
        self, batch: list[str], candidate: Candidate, capture_traces: bool = False
    ) -> EvaluationBatch[str, str]:
        if batch[0] in self.size.validation:
            return EvaluationBatch(batch, self._validate(candidate))
        is_child, self._is_child_next = self._is_child_next, False
        label = f"Round {self.round}, new texts" if is_child else f"Round {self.round + 1}"
        trials = self._run(f"{label} on training tasks", candidate, batch, 1)
        if is_child:
            scores = _against(
                self._of_parent, self._scores(trials), batch, is_refused=trials is None
            )
            if sum(scores) <= sum(self._of_parent.get(task, 0) for task in batch):
                self.say(f"Round {self.round}: no better on the training tasks.")
            return EvaluationBatch(batch, scores)
        self._of_parent = self._scores(trials)
        self._parents_trials = [trial for trial in trials or () if trial.status != "error"]
        has_failed = any(trial.status == "failed" for trial in self._parents_trials)
        # Without trajectories, GEPA draws other tasks and asks for no rewrite.
        worth_reading = self._parents_trials if has_failed or self.goal == "tokens" else ()
        scores = [self._of_parent.get(task, 0.0) for task in batch]
        return EvaluationBatch(batch, scores, list(map(self.steps.describe, worth_reading)))

    def _run(
        self, label: str, candidate: Candidate, tasks: Sequence[str], attempts: int
    ) -> Sequence[Trial] | None:
        self._trials_run += len(tasks) * attempts
        trials = self.steps.run(label, candidate, tasks, attempts)
        if withheld := self._shown.withheld_in(trials or ()):
            self.say(f"The agent does not show its model, so these stay: {', '.join(withheld)}.")
            self._shown = self._shown.without(withheld)
        # Whatever such a rewrite seems to gain is chance.
        is_futile = any(t.name not in self._shown.by_name for t, _ in self.texts.changed(candidate))
        return None if is_futile else trials

    def _validate(self, candidate: Candidate) -> list[float]:
        tasks, is_original = self.size.validation, not self.validated
        label = "The original" if is_original else f"Round {self.round}, new texts"
        trials = self._run(f"{label} on validation tasks", candidate, tasks, self.size.attempts)
        if not (graded := [trial for trial in trials or () if trial.status != "error"]):
            return [_REFUSED] * len(tasks)
        tokens, passes = fmean(t.tokens.total for t in graded), fmean(t.score or 0 for t in graded)
        if is_original:
            self._usual_tokens = tokens
            self._of_original = self._scores(graded)
        scores = _against(self._of_original, self._scores(graded), tasks, is_refused=False)
        self.validated.append(Validated(candidate, fmean(scores), passes, tokens))
        self.say(f"{label} on validation tasks: {passes:.0%} passed, {tokens:,.0f} tokens each.")
        return scores

    def _scores(self, trials: Sequence[Trial] | None) -> Scores:
        weight = _WEIGHT_OF_TOKENS / max(1, self._usual_tokens) if self.goal == "tokens" else 0
        by_task = defaultdict(list)
        for trial in trials or ():
            if trial.score is not None:
                by_task[trial.task].append(trial.score - weight * trial.tokens.total)
        return {task: fmean(scores) for task, scores in by_task.items()}

    def make_reflective_dataset(
        self, candidate: Candidate, batch: EvaluationBatch[str, str], components: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """Gives GEPA the batch's trials as one set, for the rewriter to read.

        All texts share the trials, so that one request can change several that belong together.
        """
        return {"all": [{"trial": each} for each in batch.trajectories or ()]}

    def propose_new_texts(
        self,
        candidate: Candidate,
        dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components: list[str],
    ) -> Candidate:
        try:
            return self._rewrite(candidate, [each["trial"] for each in dataset["all"]])
        except Exception as error:
            raise _Failed from error

    def _rewrite(self, candidate: Candidate, trials: Sequence[str]) -> Candidate:
        self.round += 1
        texts, goal, refusal = self._shown, self.goal, None
        first = rewriter.suggestion(texts, candidate, self._parents_trials, goal, self._rewritten)
        self._rewritten[first] += 1
        for _ in range(2):
            reply = self.steps.ask(rewriter.request(texts, candidate, trials, goal, first, refusal))
            new = rewriter.new_texts(reply, {n: candidate[n] for n in texts.by_name}, first)
            if not (refusal := self._fault_in(candidate, new)):
                self.say(f"Round {self.round}: rewrote {', '.join(new)}.")
                self._is_child_next = True
                return new
            self.say(f"Round {self.round}: a rewrite was refused, as {refusal}.")
        return {}

    def _fault_in(self, candidate: Candidate, new: Candidate) -> str | None:
        if not new:
            return "it changed no text"
        if any(candidate | new == each.candidate for each in self.validated):
            return "it has been tried before"
        for name, text in new.items():
            if len(text) > (longest := self.texts.by_name[name].longest):
                return f'"{name}" may have at most {longest:,} characters'
            if copied := self.check.copied(text):
                return f'"{name}" quotes a task or an answer, with "{copied}"'
        return None


def _against(
    reference: Scores, own: Scores, tasks: Sequence[str], *, is_refused: bool
) -> list[float]:
    """A candidate's score for each task, with its gaps filled so that it compares with `reference`.

    GEPA needs a number for every task. An error on either side gives both the same one.
    """
    if is_refused:
        return [_REFUSED] * len(tasks)
    return [own.get(task, reference[task]) if task in reference else 0.0 for task in tasks]
