"""Finds the values that must stay out of everything stored or shown."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from liftbench.agents import agent_of
from liftbench.config.private_values import private_values
from liftbench.core.arm import Arm, Model
from liftbench.core.task import Task
from liftbench.core.text import BLANK, MIN_SECRET_LENGTH, PrivateValue, encodable
from liftbench.sandboxes.builds import download_variables
from liftbench.servers.secrets import buried_in, in_address, secret_values, secrets_in


def find_secrets(
    arms: Sequence[Arm],
    models: Iterable[Model],
    environ: Mapping[str, str],
    settings: Mapping[str, Any] | None = None,
    tasks: Sequence[Task] = (),
) -> frozenset[str]:
    """`settings` are the experiment file's keys."""
    pairs, endpoints = list(environ.items()), []
    words: list[str] = []
    more: list[str] = []
    for model in models:
        pairs.append(("key", environ.get(model.api_key_env or "", "")))
        endpoints.append(model.base_url or "")
    for arm in arms:
        for setup in arm.setups:
            pairs += [*setup.env.items(), *(("secret", s) for s in agent_of(setup).secrets(setup))]
            words += setup.custom.command if setup.custom else ()
            more += _more_words(setup)
        for server in arm.servers:
            pairs += [*server.env.items(), *server.headers.items()]
            words += [*server.args, *server.env.values(), server.url or ""]
            more += [server.setup_command or "", *server.install, *server.headers.values()]
            if server.oauth_client:
                pairs.append(("secret", server.oauth_client.client_secret or ""))
            more += server.render.command if server.render else ()
    named = {*secret_values(pairs), *secrets_in([*endpoints, *words])}
    others = {
        *secrets_in(more),
        *buried_in([*words, *more]),
        *_in_settings(settings or {}, environ),
    }
    others |= {form for secret in named | others for form in _encodings(secret)}
    # One more key from a variable would change the fingerprints of stored trials.
    in_variables = others & {value.strip() for value in environ.values()} - named
    keys = {each for each in (named | others) - in_variables if len(each) >= MIN_SECRET_LENGTH}
    private = private_values(arms, settings or {}, tasks)
    private |= {
        PrivateValue.of(each, BLANK, in_any_text=True)
        for each in in_variables
        if len(each) >= MIN_SECRET_LENGTH
    }
    private |= {
        PrivateValue.of(form, each.shown, in_any_text=True)
        for each in private
        for form in _encodings(each)
        if each.in_any_text and len(form) >= MIN_SECRET_LENGTH
    }
    return frozenset(keys | {each for each in private if each not in keys})


def _more_words(arm: Arm) -> Iterator[str]:
    yield from arm.env.values()
    yield from arm.custom.install if arm.custom else ()
    yield json.dumps(arm.options.get("extra_body"), default=str)
    for given in map(arm.options.get, ("args", "pre", "post")):
        yield from map(str, given) if isinstance(given, list) else ()


def _in_settings(settings: Mapping[str, Any], environ: Mapping[str, str]) -> Iterator[str]:
    places = [str(settings.get(key)) for key in ("dataset", "git_url", "task_repository")]
    for address in [*places, *download_variables(environ).values()]:
        yield from in_address(address)
    if isinstance(variables := (settings.get("benchmark_options") or {}).get("variables"), dict):
        yield from secret_values((str(name), str(value)) for name, value in variables.items())


def _encodings(secret: str) -> set[str]:
    """As JSON, a URL or base64 would hold it, and as a client would read it from a URL."""
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    # Its last characters depend on what follows the secret.
    in_base64 = b64encode(encodable(secret).encode()).decode()[: len(secret) // 3 * 4]
    return {*in_json, in_base64, quote(encodable(secret), safe=""), str(unquote(secret))}
