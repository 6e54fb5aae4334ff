"""One round: an experiment is run, and resumed after each fault, until it is whole."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from support.model import ScriptedModel
from support.project import Project, wait_until
from support.remote_server import RemoteServer

from faults import machine
from faults.kinds import HITS_A_NEIGHBOUR, KINDS, SIGNALS
from faults.witness import Witness, run_of, trial_of

_RUN_SECONDS = 240
_CLEAN_RESUMES = 2


class _Model(ScriptedModel):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), json.JSONDecodeError):  # A killed run's half request.
            super().handle_error(request, client_address)


class Run(ExitStack):
    """One process of the command. Leaving it ends the faults that still last."""

    def __init__(self, round_, number):
        super().__init__()
        self.project, self.witness, self.engine = round_.project, round_.witness, round_.engine
        self.remote = round_.remote
        self.random, self.number = round_.random, number
        self.scratch = Path(self.project.env["TMPDIR"])
        self.storm = []
        self.signs = {}
        self.last_fault = None
        self.ending = None
        """The exit code that a fault is about to bring."""
        self.neighbour = None
        self.neighbour_began = threading.Event()
        self.process = None
        self.is_over = threading.Event()
        self._threads = self.enter_context(ThreadPoolExecutor(32))

    def meanwhile(self, act, after):
        future = self._threads.submit(lambda: time.sleep(after) or act())
        self.callback(future.result)
        return future

    def has_room_for(self, kind):
        """A neighbour must finish whole, so what would hit it too waits for its end."""
        is_alone = self.neighbour is None or self.neighbour.done()
        return self.ending is None and (is_alone or kind not in HITS_A_NEIGHBOUR)

    def for_a_while(self, undo):
        def wait_and_undo(seconds):
            self.is_over.wait(seconds)
            with suppress(FileNotFoundError):
                undo()

        seconds = self.random.uniform(1, 2) if self.engine else self.random.uniform(0.3, 1)
        self.meanwhile(lambda: wait_and_undo(seconds), after=0)

    def ends_with(self, code):
        self.ending = code

    def signal(self, number):
        if not self.is_over.is_set():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def expect(self, request, sign):
        """The tool's result must show that the fault took place."""
        self.signs[trial_of(request)] = sign

    def stall(self):
        return self.project.model.hang()

    def go(self):
        project, output = self.project, self.project.folder / "out.json"
        output.unlink(missing_ok=True)
        project.env["OPENAI_COMPATIBLE_API_KEY"] = f"dummy-key-of-run-{self.number}"
        args = ["run", "-v", "-o", output.name, *["--resume"] * bool(self.number)]
        self.process = project.start(*args)
        return self.process


class Round:
    def __init__(self, scene, faults, seed, engine):
        """It takes from the list `faults` as many as there is room for."""
        self.scene, self.engine = scene, engine
        self.random = Random(seed)
        self.witness = Witness(scene)
        self.injected = Counter()
        self.history = []
        self.runs = 0
        self._faults = faults
        self._bystanders = machine.processes()
        self._gap = self.random.randint(0, 2)
        self._lock = threading.Lock()

    def play(self, undisturbed=None):
        """Returns the last run's results, or None if it gave none."""
        with ExitStack() as stack:
            root = Path(stack.enter_context(TemporaryDirectory(prefix="faults-")))
            model = stack.enter_context(_Model(self._script))
            self.project = Project(root, model)
            if self.engine:
                self.project.env["DOCKER_HOST"] = self.engine.address
            for disk in (self.project.state, root / "tmp"):
                stack.enter_context(machine.small_disk(disk))
            self.remote = stack.enter_context(RemoteServer())
            self.scene.set_up(self.project, self.remote.url)
            results = self._resume_until_whole()
            if results and undisturbed:
                self.witness.judge(results, undisturbed, self._dollars_served())
            if len(set(self.remote.notes)) < len(self.remote.notes):
                self.witness.breaches.append(f"repeated: a write among {self.remote.notes}")
            self._look_for_leftovers(root / "tmp")
        return results

    def _dollars_served(self):
        others = sum(each.body["model"] == "other" for each in self.project.model.requests)
        return self.project.model.served["input"] // 100 - others

    def _resume_until_whole(self):
        calm = 0
        while calm < _CLEAN_RESUMES:
            before = self.injected.total()
            code, results = self._run()
            calm = calm + 1 if self.injected.total() == before else 0
            is_whole = code == 0 and all(each["status"] != "error" for each in results["trials"])
            if is_whole and (calm or not self.engine):  # The next run removes what a restart left.
                return results
        self.witness.breaches.append("stuck: resuming does not finish it")
        return None

    def _run(self):
        with Run(self, self.runs) as run:
            self.runs += 1
            with self._lock:  # No request is answered before its process is known.
                self._run_now = run
                process = run.go()
            with process:
                self._perhaps_at_start(run)
                try:
                    stdout, stderr = process.communicate(timeout=_RUN_SECONDS)
                except subprocess.TimeoutExpired as error:
                    raise AssertionError("\n".join([*self.history, "a run hangs"])) from error
                finally:
                    process.kill()
                    run.is_over.set()
            with self._lock:  # A fault that is being injected has to be undone too.
                code = process.returncode
        self.history.append(f"run {run.number} ended with {code}\n{stderr}{stdout[-600:]}")
        self.witness.read(run.number, stderr)
        self._check_ending(run, code, stderr)
        output = self.project.folder / "out.json"
        return code, json.loads(output.read_bytes()) if code == 0 else None

    def _perhaps_at_start(self, run):
        """Requests give no moment during preflight, so some signals go by the clock."""
        if self.random.random() < 0.25:
            time.sleep(self.random.uniform(0.05, 0.6))
            with self._lock:
                if self._faults and self._faults[0] in SIGNALS and run.ending is None:
                    self._inject(run, None)

    def _check_ending(self, run, code, stderr):
        if run.ending not in (None, 3) and code in (0, 3):  # The signal came too late.
            self.injected[run.last_fault] -= 1
            self._faults.append(run.last_fault)
        # Python has the default handlers while it starts and while it exits.
        unhandled = (-2, -15) if run.ending == 130 else ()
        if code not in (0, 3, run.ending, *unhandled):
            self.witness.breaches.append(f"exit: run {run.number} ended with {code}")
        if "Traceback (most recent call last)" in stderr and code != -2:
            self.witness.breaches.append(f"traceback: run {run.number} printed one")

    def _script(self, request):
        if request.body["model"] == "other":
            self._run_now.neighbour_began.set()
            return "42"
        self.witness.hear(request)
        with self._lock:
            run = self._run_now
            is_live = run_of(request) == run.number and not run.is_over.is_set()
            reply = self._disturb(run, request) if is_live else None
        if run.ending not in (None, 3):
            time.sleep(0.02)  # Or a quick run would be over before its signal.
        return reply() if callable(reply) else reply or self.witness.reply(request)

    def _disturb(self, run, request):
        if run.storm:
            return run.storm.pop()
        sign = run.signs.pop(trial_of(request), None)
        if sign and request.results:
            # On a shared server, a crash or a hang beside another trial's call is told in other words.
            if not any(each in request.results[-1] for each in (sign, "served several calls")):
                self.witness.breaches.append(f"unseen: no '{sign}' in {request.results[-1][-200:]}")
            return None
        self._gap -= 1
        if self._gap >= 0 or not self._faults or not run.has_room_for(self._faults[0]):
            return None
        self._gap = self.random.randint(0, 2)
        return self._inject(run, request)

    def _inject(self, run, request):
        kind = run.last_fault = self._faults.pop(0)
        self.injected[kind] += 1
        self.history.append(f"{kind} at {request and request.prompt}")
        try:
            return KINDS[kind](run, request)
        except AssertionError as error:
            self.witness.breaches.append(f"{kind}: {error}")
            return None

    def _look_for_leftovers(self, scratch):
        def leftovers():
            strays = machine.processes() - self._bystanders
            folders = list(scratch.glob("liftbench-*"))
            return [*strays, *folders, *(self.engine.leftovers() if self.engine else ())]

        try:
            wait_until(lambda: not leftovers(), 10)
        except AssertionError:
            self.witness.breaches.append(f"outlived: {leftovers()}")
