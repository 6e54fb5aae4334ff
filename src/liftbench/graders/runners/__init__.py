"""Test runners: which command runs a patch's tests, and what a run of it proves."""

from liftbench.graders.runners.diagnosis import Diagnosis, diagnose
from liftbench.graders.runners.invocations import (
    RUNNERS,
    command_for,
    recognise,
    runner_named,
    runner_of_package,
)
from liftbench.graders.runners.runner import Status, TestRun
from liftbench.graders.runners.running import run_tests

__all__ = [
    "RUNNERS",
    "Diagnosis",
    "Status",
    "TestRun",
    "command_for",
    "diagnose",
    "recognise",
    "run_tests",
    "runner_named",
    "runner_of_package",
]
