"""Rewrites a Dockerfile's heredocs, which the Engine API's builder does not know."""

import json
import re
from bisect import bisect_right
from collections import defaultdict

FOLDER = ".liftbench-heredocs"
_OPENING = re.compile(
    r"[ \t]*(?P<verb>RUN|COPY)[ \t]++(?P<before>(?:[^<]|<(?!<))*+)"
    r"(?P<opening><<(?P<tabs>-?)(?P<quote>['\"]?)(?P<word>[A-Za-z_]\w*+)(?P=quote))(?P<after>.*)",
    re.IGNORECASE | re.DOTALL,
)
# What a Dockerfile would put a value in place of, in the text of a COPY.
_EXPANDS = re.compile(r"\$[{A-Za-z_]|\\[$\\]")
_CONTINUED = re.compile(r"(?!\s*#).*\\")  # A comment does not go on in the next line.
_SHELL = re.compile(r"[ \t]*(?:SHELL[ \t]+(\[.*\])|FROM\s)", re.IGNORECASE)
_USUAL_SHELL = '["/bin/sh", "-c"]'
_RUN_SCRIPT = 'f=$(mktemp) && printf %s "$1" >"$f" && chmod +x "$f" && "$f" && rm "$f"'
_MAX_INLINE_BYTES = 60_000  # The builder refuses a line of 64 KB.
_ONLY_BUILDKIT = re.compile(
    r"^[ \t]*(RUN[ \t]+--\w+|(?:COPY|ADD)[ \t]+(?:--\S+[ \t]+)*?"
    r"(?:--(?:chmod|link|checksum|parents|exclude)|<<))",
    re.MULTILINE | re.IGNORECASE,
)


def rewrite(dockerfile: str) -> tuple[str, dict[str, bytes]]:
    """The Dockerfile without heredocs, and the files that its build context then needs."""
    lines = dockerfile.split("\n")
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, line in enumerate(lines):
        numbers["", line].append(number)
        numbers["-", line.lstrip("\t")].append(number)
    files: dict[str, bytes] = {}
    rewritten, shell, start = [], None, 0
    while start < len(lines):
        last = start
        while last + 1 < len(lines) and _CONTINUED.fullmatch(lines[last]):
            last += 1
        instruction, classic = "\n".join(lines[start : last + 1]), None
        if chosen := _SHELL.match(instruction):
            shell = chosen[1]
        elif found := _OPENING.fullmatch(instruction):
            ends = numbers[found["tabs"], found["word"]]
            if (index := bisect_right(ends, last)) < len(ends):
                body = "".join(f"{line}\n" for line in lines[last + 1 : ends[index]])
                classic, last = _classic(found, body, shell, files), ends[index]
        rewritten.append(classic or "\n".join(lines[start : last + 1]))
        start = last + 1
    return "\n".join(rewritten), files


def _classic(
    found: re.Match[str], body: str, shell: str | None, files: dict[str, bytes]
) -> str | None:
    """Rewrites one heredoc instruction for the classic builder. None if it needs BuildKit."""
    before, after = found["before"], found["after"]
    text = re.sub(r"(?m)^\t+", "", body) if found["tabs"] else body
    if found["verb"].upper() == "COPY":
        if after.rstrip().endswith("/") or (not found["quote"] and _EXPANDS.search(text)):
            return None
        files[name := f"{FOLDER}/{len(files)}"] = text.encode()
        return f"COPY {before}{name}{after}"
    if before.startswith("--"):
        return None
    if before.strip() or after.strip():
        text = f"{before}{found['opening']}{after}\n{body}{found['word']}\n"
    elif len(json.dumps(text)) > _MAX_INLINE_BYTES:
        files[name := f"{FOLDER}/{len(files)}"] = text.encode()
        script = _RUN_SCRIPT.replace("printf %s", "cat")
        argv = ["/bin/sh", "-c", script, "sh", f"/tmp/{name}"]
        return f"COPY {name} /tmp/{name}\nRUN {json.dumps(argv)}"
    elif text.startswith("#!"):
        return f"RUN {json.dumps(['/bin/sh', '-c', _RUN_SCRIPT, 'sh', text])}"
    return f"RUN {(shell or _USUAL_SHELL)[:-1]}, {json.dumps(text)}]"


def needs_buildkit(dockerfile: str) -> str | None:
    """The start of the first instruction that only BuildKit knows, if there is one."""
    found = _ONLY_BUILDKIT.search(rewrite(dockerfile)[0])
    return " ".join(found[1].split()) if found else None
