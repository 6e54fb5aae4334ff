"""How each language's environment is built, in Docker and in the local sandbox.

The steps run on commits that are years apart, so they look at the files when they run. Each line
ends so that the lines can be joined into one, as a Dockerfile needs.

The local steps are the presets that a project's config.yaml names. Changing one makes the proofs
of those projects stale, so their users validate every task again and pay for its trials anew.
"""

import json
import textwrap
from dataclasses import dataclass

_DOCKERFILE = """\
# The context is the tree of some past commit, without .git. Tests then run in /workspace,
# offline, as a user who owns nothing else.
FROM {image}
RUN command -v git || (apt-get update && apt-get install -y --no-install-recommends git)
{preamble}
WORKDIR /workspace
COPY . .
"""


@dataclass(frozen=True)
class SetupStep:
    purpose: str
    script: str


@dataclass(frozen=True)
class LanguageSetup:
    name: str
    image: str
    preamble: str
    """The Dockerfile's lines that come before the source is copied."""
    docker_steps: tuple[SetupStep, ...]
    local_steps: tuple[SetupStep, ...]
    dependency_files: tuple[str, ...]

    def dockerfile(self, image: str | None) -> str:
        text = _DOCKERFILE.format(image=image or self.image, preamble=self.preamble)
        for step in self.docker_steps:
            script = step.script.replace("\n", " \\\n    ")
            text += f"# {step.purpose}\nRUN {script}\n"
        return text

    def as_config(self) -> str:
        """The keys of config.yaml that do the same as naming this preset."""
        lines = ["environment:", "  setup:"]
        for step in self.local_steps:
            lines += [f"    # {step.purpose}", "    - |-", textwrap.indent(step.script, " " * 6)]
        globs = (f"    - {json.dumps(glob)}" for glob in self.dependency_files)
        return "\n".join([*lines, "  dependency_files:", *globs])


_UV = SetupStep("uv does the installing.", "python -m pip install -q uv")
_PYTHON_PROJECT = r"""export VIRTUAL_ENV="$PREFIX" UV_PROJECT_ENVIRONMENT="$PREFIX" UV_PYTHON="$PREFIX/bin/python";
export UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 ${PIP_INDEX_URL:+UV_DEFAULT_INDEX="$PIP_INDEX_URL"};
group=; for name in dev testing tests test; do
  sed -n '/^\[dependency-groups]/,/^\[/p' pyproject.toml 2>/dev/null | grep -q "^$name *=" && group="--group=$name";
done;
if [ -f uv.lock ]; then uv sync -q --frozen --inexact ${group:+--no-default-groups} $group || exit;
elif [ -f poetry.lock ]; then uvx -q poetry install -n || echo "poetry.lock is not used"; fi;
set -- $group RUNNER;
if [ -f setup.py ] || grep -qsE '^\[(project|build-system)]' pyproject.toml; then
  grep -qs '^package-mode *= *false' pyproject.toml || set -- "$@" -e '.[test,tests,testing,dev]';
fi;
if [ -f requirements.txt ]; then set -- "$@" -r requirements.txt; fi;
tests="requirements/tests.txt requirements/test.txt requirements?test*.txt test*requirements.txt";
for file in $tests tests/requirements.txt requirements/dev.txt requirements?dev.txt dev?requirements.txt; do
  if [ -f "$file" ]; then set -- "$@" -r "$file"; break; fi;
done;
day=$(git log -1 --format=%cI 2>/dev/null || date -Iseconds);
[ $# = 0 ] || uv pip install --exclude-newer "$day" "$@" || uv pip install "$@"
"""


def python(*packages: str) -> LanguageSetup:
    script = _PYTHON_PROJECT.replace(" RUNNER", "".join(f" {name}" for name in packages))
    purpose = "The project, editable, and its test needs: as pinned, else as of git's HEAD, if any."
    steps = (_UV, SetupStep(purpose, script.strip()))
    return LanguageSetup(
        "Python",
        "python:3.11-bookworm",
        'ENV PREFIX=/opt/venv PATH=/opt/venv/bin:$PATH\nRUN python3 -m venv "$PREFIX"',
        steps,
        steps,
        ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "poetry.lock",
         "*requirements*.txt", "requirements/*.txt", "tests/requirements.txt"),
    )  # fmt: skip


_NODE_STEP = SetupStep(
    "The dependencies, by the package manager that wrote the lock file.",
    r"""if [ -f pnpm-lock.yaml ]; then
  case $(head -n 1 pnpm-lock.yaml) in *5.*) major=7;; *6.*) major=8;; *) major=10;; esac;
  CI=true npx -y pnpm@$major install --no-frozen-lockfile --package-import-method=copy;
elif grep -qs '^__metadata' yarn.lock; then
  YARN_NODE_LINKER=node-modules npx -y -p @yarnpkg/cli-dist yarn install;
elif [ -f yarn.lock ]; then npx -y yarn@1 install --pure-lockfile --ignore-engines;
else
  day=$(git log -1 --format=%cI 2>/dev/null || date -Iseconds);
  set -- --no-save --legacy-peer-deps --no-audit;
  npm ci --no-audit 2>/dev/null || npm install "$@" --before="$day" || npm install "$@";
fi""",
)
NODE = LanguageSetup(
    "Node",
    "node:22-bookworm",
    "ENV npm_config_update_notifier=false",
    (_NODE_STEP,),
    (_NODE_STEP,),
    ("package.json", "*/*/package.json", "package-lock.json", "npm-shrinkwrap.json",
     "pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock"),
)  # fmt: skip


def _keeping_downloads(program: str, variable: str, usual_folder: str) -> SetupStep:
    """A step that wraps the program in a script, so that it keeps its downloads in $PREFIX.

    It takes a wrapper because trials keep $PREFIX but none of a step's variables.
    """
    script = rf"""real=$(PATH="$PATH:{usual_folder}"; command -v {program}) ||
  {{ echo "the local sandbox needs {program} installed under /usr" >&2; exit 1; }};
printf '#!/bin/sh\n{variable}="$PREFIX/{program}" exec %s "$@"\n' "$real" >"$PREFIX/bin/{program}";
chmod +x "$PREFIX/bin/{program}"
"""
    return SetupStep(f"Make {program} keep its downloads in $PREFIX.", script.strip())


_GO_STEP = SetupStep(
    "The dependencies of every module.",
    "find . -name go.mod -not -path '*/testdata/*' -not -path '*/vendor/*' |\n"
    '  while read -r file; do (cd "${file%/*}" && go mod download) || exit; done',
)
# The cache holds nothing of the project, so it can give no fix away.
_GO_LIBRARY = SetupStep(
    "Compile the standard library once, and have each sandbox start from a copy of that.",
    r"""standard=$(go list -e -deps -test -f '{{if .Standard}}{{.ImportPath}}{{end}}' ./... | grep -v ' ');
GOCACHE="$PREFIX/go-library" go build $standard || true;
copy="[ -d ~/.cache/go-build ] || { mkdir -p ~/.cache; cp -R '$PREFIX/go-library' ~/.cache/go-build; }";
start=$(tail -n 1 "$PREFIX/bin/go"); printf '%s\n' '#!/bin/sh' "$copy" "$start" >"$PREFIX/bin/go"
""".strip(),
)
GO = LanguageSetup(
    "Go",
    "golang:1-bookworm",
    "ENV GOMODCACHE=/opt/go-modules GOCACHE=/tmp/go-build GOFLAGS=-buildvcs=false",
    (_GO_STEP,),
    (_keeping_downloads("go", "GOMODCACHE", "/usr/local/go/bin"), _GO_STEP, _GO_LIBRARY),
    ("go.mod", "go.sum", "go.work", "*/go.mod", "*/go.sum"),
)

_RUST_STEP = SetupStep("The dependencies, as locked where there is a Cargo.lock.", "cargo fetch")
RUST = LanguageSetup(
    "Rust",
    "rust:1-bookworm",
    "ENV CARGO_HOME=/opt/cargo",
    (_RUST_STEP, SetupStep("Some crates' files are private.", "chmod -R a+rX /opt/cargo || true")),
    (_keeping_downloads("cargo", "CARGO_HOME", "/usr/local/cargo/bin"), _RUST_STEP),
    ("Cargo.toml", "Cargo.lock", "*/Cargo.toml", "*/*/Cargo.toml", "rust-toolchain*"),
)


def preset(name: str, runner: str | None) -> LanguageSetup:
    """The set-up for a language.

    Python's also installs pytest where that is the runner, as many projects do not list it.
    """
    others = {"node": NODE, "go": GO, "rust": RUST}
    return others.get(name) or python(*["pytest"] * (runner == "pytest"))
