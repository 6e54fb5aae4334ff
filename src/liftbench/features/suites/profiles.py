"""Assistant profiles: the model, system prompt and other tools that a chat product would have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from liftbench.config import document, layers
from liftbench.config.document import Origin, YamlScalar
from liftbench.config.validation import validate
from liftbench.core.errors import suggest
from liftbench.features.suites.schema import Profile

DEFAULT = "anthropic/claude"
_PROMPT = (
    "You are {}, talking with a user in a chat app. The user has connected some tools. When one "
    "of them fits the request, call it, with arguments taken from the conversation. When none "
    "does, answer in words."
)
# The models and the names of the tools are mcp-eval's.
BUILT_IN: dict[str, dict[str, Any]] = {
    DEFAULT: {
        "model": "openrouter/anthropic/claude-3.7-sonnet",
        "system_prompt": _PROMPT.format("Claude") + " The user is in San Francisco, CA, USA.",
        "distractors": ["drive_search", "web_search"],
    },
    "openai/chatgpt": {
        "model": "openrouter/openai/gpt-5",
        "system_prompt": _PROMPT.format("ChatGPT"),
        "distractors": [
            *("bio", "automations", "canmore_create_textdoc", "canmore_update_textdoc"),
            *("canmore_comment_textdoc", "file_search", "image_gen", "python", "guardian_tool"),
            "web",
        ],
    },
    "mistral/le-chat": {
        "model": "openrouter/mistralai/pixtral-large-2411",
        "system_prompt": _PROMPT.format("Le Chat"),
        "distractors": ["web_search", "image_gen", "canvas", "python"],
    },
    "plain": {},
}


def find_profile(name: YamlScalar, environ: Mapping[str, str]) -> Profile:
    if (keys := BUILT_IN.get(name.strip().lower())) is not None:
        origin = Origin(f"the profile {name}", Path.cwd())
        model = {"model": YamlScalar.at(str(keys["model"]), origin)} if "model" in keys else {}
        return Profile.model_validate({**keys, **model})
    if not name.path().is_file():
        hint = suggest(name, BUILT_IN)
        raise name.error(f"'{name}' is neither an assistant nor a profile's file; {hint}")
    return validate(Profile, layers.expand(document.read_file(name.path()), environ), str(name))
