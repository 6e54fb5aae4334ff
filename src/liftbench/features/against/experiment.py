"""Turns an experiment into one arm against itself at a commit. Tasks and limits stay today's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from liftbench.config import extensions, layers, mcpbr
from liftbench.config.arms import ArmBuilder, multiply_arms
from liftbench.config.benchmark import find_loader
from liftbench.config.document import YamlScalar
from liftbench.config.experiment import is_for_patches, with_overrides
from liftbench.config.schema import ExperimentFile
from liftbench.config.secrets import find_secrets
from liftbench.config.validation import validate
from liftbench.core.arm import Arm, CustomAgent, Server
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.guidance import skills_in
from liftbench.features.against.checkout import Checkout
from liftbench.features.against.programs import agent_then, program_of, server_then

_FILE_OPTIONS = ("skills", "instructions", "plugins")
_SHORT_COMMIT = 12


def against(
    experiment: Experiment, checkout: Checkout, overrides: Mapping[str, Any], name: str | None
) -> Experiment:
    """The experiment with two arms: one arm as it was at the commit, and as it is now.

    `name` chooses the arm. `overrides` are the flags, which hold for both arms.
    """
    execution = experiment.execution
    if execution.infrastructure:
        raise UsageError("--against runs on this machine only, so it cannot go with infrastructure")
    maker = _ControlMaker(checkout, execution.environ, execution.private_files)
    arm = _chosen_arm(experiment, maker, name)
    earlier = maker.in_earlier_file(experiment, arm, overrides)
    if not (earlier or maker.uses_repository(arm)):
        raise UsageError(
            f"--against: arm '{arm.name}' has no server, skill, instruction file or agent that comes "
            f"from the files in {checkout.tree}, so it is the same at {checkout.ref}"
        )
    control = replace(
        maker.at_commit(earlier or arm),
        name=f"{arm.name}@{checkout.ref}",
        commit=checkout.commit[:_SHORT_COMMIT],
    )
    # The commit has the answers too.
    private = [*execution.private_files, *map(checkout.then, execution.private_files)]
    private = list(dict.fromkeys([*private, *maker.earlier_benchmark]))
    experiment = experiment.with_design(
        arms=(control, replace(arm, commit="the working tree")),
        reference_arm=None,  # A fault in the change must not become the target for both arms.
    ).with_execution(
        private_files=tuple(p for p in private if p in execution.private_files or p.exists()),
        secrets=execution.secrets | maker.secrets,
    )
    return replace(experiment, warnings=(*experiment.warnings, *dict.fromkeys(maker.warnings)))


def _chosen_arm(experiment: Experiment, maker: "_ControlMaker", name: str | None) -> Arm:
    arms = {arm.name: arm for arm in experiment.arms}
    if name is not None:
        if name not in arms:
            raise UsageError(f"--against-arm: there is no arm '{name}'; {suggest(name, arms)}")
        return arms[name]
    found = list(filter(maker.uses_repository, experiment.arms)) or list(experiment.arms)
    only, *more = [arm for arm in found if arm is not experiment.arms[0]] or found
    if more:
        names = ", ".join(arm.name for arm in (only, *more))
        raise UsageError(f"--against compares one arm; choose it with --against-arm: {names}")
    return only


@dataclass
class _ControlMaker:
    """Builds the control: an arm whose paths lead to the commit's files."""

    checkout: Checkout
    environ: Mapping[str, str]
    private: tuple[Path, ...]
    warnings: list[str] = field(default_factory=list)
    secrets: frozenset[str] = frozenset()
    earlier_benchmark: tuple[Path, ...] = ()

    def uses_repository(self, arm: Arm) -> bool:
        owners: list[Server | CustomAgent] = [each.custom for each in arm.setups if each.custom]
        owners += arm.servers
        files = (
            p for each in arm.setups for key in _FILE_OPTIONS for p in each.options.get(key, ())
        )
        return any(program_of(each, self.checkout, self.environ) for each in owners) or any(
            self.checkout.inside(Path(path)) for path in files
        )

    def in_earlier_file(
        self, experiment: Experiment, arm: Arm, overrides: Mapping[str, Any]
    ) -> Arm | None:
        """The arm as the commit's experiment file has it, if that file differs and has the arm."""
        now, then = experiment.source, self.checkout.then(experiment.source)
        if not (now.is_file() and then.is_file()) or now == then:
            return None
        try:
            data, today = layers.read_with_parents(then), layers.read_with_parents(now)
            if data == today or any(fits({*data}) for fits in extensions.FILE_KINDS.values()):
                return None
            arms = self._arms_in(data, today, overrides, f"{now.name} at {self.checkout.ref}")
        except UsageError as error:
            message = str(error).replace(f"{self.checkout.root}/", "")
            raise UsageError(f"--against: at {self.checkout.ref}, {message}") from None
        return next((each for each in arms if each.name == arm.name), None)

    def _arms_in(
        self, data: dict[str, Any], today: dict[str, Any], overrides: Mapping[str, Any], label: str
    ) -> list[Arm]:
        named = [data.pop(key, None) for key in ("benchmark", "dataset")]
        self.earlier_benchmark = tuple(
            each.path() for each in named if isinstance(each, YamlScalar)
        )
        data |= {key: today[key] for key in ("benchmark", "dataset") if key in today}
        mcpbr.drop_unsupported(data, [])
        mcpbr.move_level(data, overrides, [])
        data = multiply_arms(with_overrides(data, overrides, self.environ))
        file = validate(ExperimentFile, data, label)
        builder, loader = (
            ArmBuilder(file, label, self.environ, is_for_patches(file)),
            find_loader(file),
        )
        sections = loader.arms(mcpbr.arms_of(file, data), builder)
        arms = list(map(loader.built_arm, builder.build_all(sections)))
        models = [model for arm in arms for model in arm.models]
        self.secrets = find_secrets(arms, models, self.environ, data)
        return arms

    def at_commit(self, arm: Arm) -> Arm:
        checkout, custom = self.checkout, arm.custom
        files = {key: list(self._files(key, arm)) for key in _FILE_OPTIONS if key in arm.options}
        return replace(
            arm,
            servers=tuple(map(self._server, arm.servers)),
            custom=custom
            and agent_then(custom, program_of(custom, checkout, self.environ), checkout),
            options={key: value for key, value in {**arm.options, **files}.items() if value != []},
            steps=tuple(replace(step, arm=self.at_commit(step.arm)) for step in arm.steps),
        )

    def _files(self, option: str, arm: Arm) -> Iterator[str]:
        """The commit's paths for the arm's skills or instructions, without those added since."""
        for path in (self.checkout.then(Path(each)) for each in arm.options[option]):
            with suppress(UsageError):
                if skills_in([path]) if option == "skills" else path.exists():
                    yield str(path)

    def _server(self, server: Server) -> Server:
        program = program_of(server, self.checkout, self.environ)
        moved = server_then(server, program, self.checkout)
        if not program:
            self.warnings.append(
                f"Server {server.name} does not run this repository's code, so at "
                f"{self.checkout.ref} only its settings can differ."
            )
        elif lent := [str(path) for path in program.lend_data(self.private)]:
            self.warnings.append(
                f"Git does not track {', '.join(lent)}, so both arms have today's."
            )
        return moved
