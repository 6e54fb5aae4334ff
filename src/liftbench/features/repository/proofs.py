"""A task's proof: that its hidden tests fail before the fix and pass after it."""

import json
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from liftbench.core.errors import UsageError
from liftbench.core.grading import SuitePart
from liftbench.core.reading import decode, read_bytes
from liftbench.features.repository.project import Project
from liftbench.features.repository.task_files import RepositoryTask, replace_file, write_validation

BuildPlace = Literal["docker", "local"]
"""Where an environment is built. The host counts as local, since it runs the same steps."""

FORMAT = 1
MAX_BYTES = 64 * 2**20
_FILE = "proof.json"
_FINGERPRINT_PREFIX = "liftbench:"


@dataclass(frozen=True, kw_only=True)
class Proof:
    """The result of validating a task: how its tests did without and with the fix."""

    format: int = FORMAT
    at: str = ""
    inputs: str
    place: BuildPlace
    environment_commit: str
    command: str
    runner: str | None = None
    repeats: int = 0
    timeout_seconds: float = 0
    diagnosis: str | None = None
    """Why the task is not valid."""
    detail: str | None = None
    log: str | None = None
    """The file that holds the whole output behind the diagnosis."""
    base_failed: bool = False
    reference_passed: bool = False
    fail_to_pass: tuple[str, ...] = ()
    """If a valid proof has none, only the exit code is known."""
    pass_to_pass: tuple[str, ...] = ()
    not_reached: tuple[str, ...] = ()
    """These pass with the fix, and are graded. Without it, the run ended before they began."""
    flaky: tuple[str, ...] = ()
    still_failing: tuple[str, ...] = ()
    """These fail even with the fix. Neither they nor the flaky tests are graded."""
    suite: tuple[SuitePart, ...] = ()
    """The other tests that pass before and after the fix."""
    suite_seconds: float | None = None
    """None if the other tests were not looked at."""
    suite_left_out: int = 0
    """How many test files or packages had no passing test, or did not fit into that time."""
    added_to_prompt: tuple[str, ...] = ()
    """What the prompt lacked, and has been given: `interface`, `symptom` or `outdated tests`."""

    @property
    def guards(self) -> frozenset[str]:
        """The tests that a patch must not break."""
        others = (name for part in self.suite for name in part.tests)
        return frozenset((*self.pass_to_pass, *self.not_reached, *others))


_PROOF = TypeAdapter(Proof)


@dataclass(frozen=True)
class ProofStatus:
    state: Literal["validated", "invalid", "stale", "not validated"]
    proof: Proof | None = None

    def __str__(self) -> str:
        if self.state == "invalid" and self.proof:
            return f"invalid ({self.proof.diagnosis})"
        is_weak = self.state == "validated" and self.proof and not self.proof.fail_to_pass
        return "validated (exit code only)" if is_weak else self.state


def inputs_of(project: Project, task: RepositoryTask, place: BuildPlace) -> str:
    """A digest of all that could change what the tests show."""
    environment: object = project.setup
    if place == "docker" and project.dockerfile.is_file():
        environment = project.dockerfile.read_bytes().decode("utf-8-sig", "replace").splitlines()
    parts: list[object] = [
        [
            task.base_commit,
            task.prompt,
            *(sha256(patch).hexdigest() for patch in (task.tests_patch, task.reference_patch)),
        ],
        [task.runner or project.runner, task.verify_command or project.verify_command],
        [task.verify_setup, task.network or bool(task.allow_hosts), task.sync],
        [place, environment, sorted(task.build_args.items()), project.dependency_files],
    ]
    if task.allow_hosts:
        parts.append(sorted(task.allow_hosts))
    if task.mutated:
        parts.append("mutated")
    return _FINGERPRINT_PREFIX + sha256(json.dumps(parts).encode()).hexdigest()[:32]


def proof_status(
    project: Project, task: RepositoryTask, place: BuildPlace | None = None
) -> ProofStatus:
    """The task's state for `place`, or by default for the place where it was validated."""
    if proof := _read(task):
        has_other_suite = proof.suite_seconds not in (None, project.suite_seconds)
        if has_other_suite or proof.inputs != inputs_of(project, task, place or proof.place):
            return ProofStatus("stale", proof)
        return ProofStatus("invalid" if proof.diagnosis else "validated", proof)
    if not task.validation or str(task.validation.get("fingerprint")).startswith(
        _FINGERPRINT_PREFIX
    ):
        return ProofStatus("not validated")
    if not (task.validation.get("base_failed") and task.validation.get("reference_passed")):
        return ProofStatus("invalid")
    if place == "local" or not task.verify_command:
        return ProofStatus("stale")
    # This is BERBench's own validation. It does not publish how it detects a stale one, so it is
    # trusted.
    theirs = Proof(
        inputs=inputs_of(project, task, "docker"),
        place="docker",
        environment_commit=task.base_commit,
        command=task.verify_command,
        runner=task.runner or project.runner,
    )
    return ProofStatus("validated", theirs)


def _read(task: RepositoryTask) -> Proof | None:
    if not (path := task.folder / _FILE).is_file():
        return None
    try:
        proof = _PROOF.validate_json(decode(read_bytes(path, MAX_BYTES), path))
    except ValidationError:
        raise UsageError(f"{path}: not a proof; run `liftbench task validate {task.id}`") from None
    if proof.format > FORMAT:
        raise UsageError(f"{path} has format {proof.format}; upgrade liftbench")
    return proof


def write_proof(project: Project, task: RepositoryTask, proof: Proof) -> None:
    """Writes the whole proof to a file of its own, and a summary to the task's file.

    The test lists are kept apart, since BERBench refuses keys that it does not know.
    """
    replace_file(task.folder / _FILE, _PROOF.dump_json(proof, indent=1) + b"\n")
    is_valid = proof.diagnosis is None
    summary = {
        "at": proof.at,
        **({} if project.generation == "g1" else {"fingerprint": proof.inputs}),
        "base_failed": proof.base_failed,
        "reference_passed": proof.reference_passed and (is_valid or not proof.base_failed),
    }
    write_validation(task, summary)
