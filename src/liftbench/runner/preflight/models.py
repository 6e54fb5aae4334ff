"""Keys, prices and settings of the models, and the gateway for sealed agents."""

import re

from liftbench.core.errors import UsageError
from liftbench.models.names import MissingKeyError
from liftbench.runner.bench import Bench, ReadyAgent
from liftbench.runner.preflight.distinct_arms import refuse_identical_arms

_GATEWAYS_VARIABLE = re.compile(
    r"(ANTHROPIC|OPENAI|OPENROUTER|CODEX|COPILOT_PROVIDER)_(API_KEY|AUTH_TOKEN|BASE_URL)"
    r"|AWS_BEARER_TOKEN_BEDROCK"
)


async def connect(bench: Bench, *, need_keys: bool) -> None:
    experiment = bench.experiment
    if experiment.design.judge or any(arm.models for arm in experiment.arms):
        from liftbench.models.pool import ModelPool

        bench.models = ModelPool(experiment, bench.ledger)
        bench.push_async_exit(bench.models)
    if any(ready.agent.sealed for ready in bench.agents):
        from liftbench.gateway.server import Gateway

        bench.gateway = Gateway(bench.models, experiment.execution.environ)
        bench.push_async_exit(bench.gateway)
        await bench.gateway.start()
    try:
        for ready in bench.agents:
            _connect_agent(bench, ready)
        if bench.models and experiment.design.judge:
            bench.judge = bench.models.client(experiment.design.judge, None, {"cache": False})
    except MissingKeyError as error:
        message = "\n".join([str(error), *experiment.execution.key_advice])
        if need_keys:
            raise MissingKeyError(message) from None
        bench.warnings.append(message)
    await refuse_identical_arms(bench)


def _connect_agent(bench: Bench, ready: ReadyAgent) -> None:
    arm = ready.arm
    if ready.login_hosts:
        if bench.experiment.execution.budget is not None:
            raise UsageError(f"{ready.label} has a login of its own, so no budget can be kept")
    elif not (arm.model and bench.models):
        return
    elif bench.gateway and ready.agent.sealed:
        if taken := next(filter(_GATEWAYS_VARIABLE.fullmatch, arm.env), None):
            raise UsageError(f"{ready.label}: the gateway sets {taken}; remove it from `env`")
        for model in (arm.model, *arm.other_models):
            bench.gateway.route(model)
    else:
        ready.model = bench.models.client(arm.model, arm.effort, arm.options)
