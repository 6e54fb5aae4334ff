"""Reads JSON from agents and providers, either of which may send any shape."""

import json
from typing import Any

Json = dict[str, Any]


def parse(data: bytes | str) -> Json | None:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def encode(value: Json) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # Half a surrogate pair becomes its JSON escape.


def record(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def records(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


def text_of(content: object) -> str:
    """The text of a message's content: a string or a list of parts. Other parts show their type."""
    if isinstance(content, list):
        return "\n".join(map(_part_text, records(content)))
    return string(content)


def _part_text(part: Json) -> str:
    if "text" in part or "refusal" in part:
        return string(part.get("text") or part.get("refusal"))
    name = string(part.get("tool_name") or part.get("name"))
    return f"[{part.get('type')} {name}]" if name else f"[{part.get('type')}]"
