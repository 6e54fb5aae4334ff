"""The model clients of one run: one HTTP client, and one health record per endpoint."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from liftbench.core.arm import Model
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Journal
from liftbench.core.text import count
from liftbench.models.call import ModelAccess
from liftbench.models.client import ModelClient, host_of
from liftbench.models.connections import http_client
from liftbench.models.faults import RejectionError
from liftbench.models.health import ProviderHealth
from liftbench.models.ledger import Ledger
from liftbench.models.names import SELF_HOSTED
from liftbench.models.prices import Pricer, find_pricer
from liftbench.models.providers import connect, endpoint, is_claude, request_settings
from liftbench.models.rejections import PLAIN_PROMPT, PLAIN_TOOL
from liftbench.models.routing import HostPin, Preferences
from liftbench.models.truncation import TruncationCheck

_PROBE_TOKENS = 16
"""The least that OpenAI's models can be asked for."""


class ModelPool(AsyncExitStack):
    def __init__(self, experiment: Experiment, ledger: Ledger) -> None:
        super().__init__()
        self._experiment = experiment
        self.ledger = ledger
        self._http = http_client(experiment.execution.max_concurrent)
        self.push_async_callback(self._http.aclose)
        self._health: dict[Model, ProviderHealth] = {}
        self._access: dict[Model, ModelAccess] = {}
        self._pins: dict[Model, HostPin] = {}
        self.may_think = any(
            setup.model and is_claude(setup.model) and _asks_to_think(setup.effort, setup.options)
            for arm in experiment.arms
            for setup in arm.setups
        )
        """Whether some arm asks Claude to think."""

    def pricer(self, model: Model) -> Pricer | None:
        pricer = find_pricer(model, self._experiment.execution.prices)
        if pricer is None and self.ledger.budget is not None:
            raise UsageError(
                f"a budget cannot be kept, because {model} has no known price. Add it in USD per "
                f'million tokens: prices: {{"{model.name}": {{input: 3, output: 15}}}}'
                "\nFor a model that costs nothing, remove `budget`."
            )
        return pricer

    def health(self, model: Model) -> ProviderHealth:
        if model not in self._health:
            url = endpoint(model, self._experiment.execution.environ)
            self._health[model] = ProviderHealth(str(model), url)
        return self._health[model]

    def access(self, model: Model) -> ModelAccess:
        if model not in self._access:
            # The hosted providers answer a prompt that is too long with an error.
            truncation = TruncationCheck() if model.provider in SELF_HOSTED else None
            pricer = self.pricer(model)
            self._access[model] = ModelAccess(self.health(model), self.ledger, pricer, truncation)
        return self._access[model]

    def host_pin(self, model: Model) -> HostPin | None:
        """What keeps the model on one host. None unless several arms share it on OpenRouter."""
        arms = sum(model in arm.models for arm in self._experiment.arms)
        if model.provider != "openrouter" or arms < 2:
            return None
        return self._pins.setdefault(model, HostPin(partial(self._find_host, model)))

    async def _find_host(self, model: Model, preferences: Preferences) -> str | None:
        """Finds a host that takes tools, as that can serve every arm. None if there is none."""
        extra_body = {"provider": preferences} if preferences else {}
        options = {"cache": False, "max_tokens": _PROBE_TOKENS, "extra_body": extra_body}
        client = replace(self.client(model, None, options), host_pin=None)
        offer = ModelRequestParameters(function_tools=[PLAIN_TOOL])
        try:
            return host_of(await client.call(PLAIN_PROMPT, Journal(), offer))
        except RejectionError:
            return None

    @property
    def hosts(self) -> dict[str, list[str]]:
        """The hosts to which each OpenRouter model's calls were pinned."""
        return {str(model): pin.hosts for model, pin in self._pins.items() if pin.hosts}

    def limits_met(self) -> list[str]:
        return [
            f"{health.name} was at its limit and refused {count(refusals, 'call')}, so calls took "
            "turns. The waiting is in no agent's time."
            for health in self._health.values()
            if (refusals := health.throttle.refusals) and health.has_answered
        ]

    def is_paid(self, model: Model) -> bool:
        """Whether calls may cost money. Without a price they may, unless the endpoint is local."""
        if pricer := self.pricer(model):
            return pricer(RequestUsage(input_tokens=1, output_tokens=1)) != 0
        return urlsplit(model.base_url or "").hostname not in ("localhost", "127.0.0.1", "::1")

    def client(self, model: Model, effort: str | None, options: Mapping[str, Any]) -> ModelClient:
        access = self.access(model)
        library_model = connect(model, self._experiment.execution.environ, self._http)
        may_think = self.may_think or _asks_to_think(effort, options)
        settings = request_settings(model, library_model, effort, options, may_think=may_think)
        needs_object_roots, pin = model.provider != "openai-compatible", self.host_pin(model)
        return ModelClient(library_model, settings, access, needs_object_roots, pin)

    def watch(self, on_hung: Callable[[TrialError], None]) -> None:
        async def report(health: ProviderHealth) -> None:
            on_hung(await health.until_hung(self._experiment.execution.provider_silence_seconds))

        for health in self._health.values():
            self.callback(asyncio.create_task(report(health)).cancel)


def _asks_to_think(effort: str | None, options: Mapping[str, Any]) -> bool:
    return bool(effort or options.get("thinking_budget"))
