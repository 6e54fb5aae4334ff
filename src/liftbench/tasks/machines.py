"""The containers of InterCode and AgentBench: a Debian or Ubuntu image with more packages."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pydantic import Field

from liftbench.core.errors import UsageError
from liftbench.core.stack import IDLE, Build, Service, Stack
from liftbench.core.workspace import Workspace
from liftbench.tasks import Options
from liftbench.tasks.rows import Row

_IMAGE_NAME = r"^\w[\w./:@-]*$"
_DATABASE_FOLDER = "/workspace"
_TABLES = ".tables.sql"
# A server on trial shares only the working folder, so the socket is there. The last two settings
# make a query repeatable: rows that tie are ordered by their addresses in a temporary table in
# memory, and a plan changes when statistics are gathered in the background. A smaller limit on
# such tables would keep them on disk too, but makes GROUP_CONCAT(DISTINCT) lose rows.
_SETTINGS = f"""\
[client-server]
socket={_DATABASE_FOLDER}/mysql.sock
[client]
user=root
default-character-set=utf8mb4
[mysqld]
user=root
datadir=/srv/database
pid-file=/run/mariadb.pid
bind-address=127.0.0.1
lower-case-table-names={{fold_names:d}}
character-set-server=utf8mb4
collation-server=utf8mb4_general_ci
innodb-log-file-size=8M
innodb-flush-log-at-trx-commit=0
innodb-flush-method=nosync
loose-big-tables=1
innodb-stats-auto-recalc=0
"""
_START = f"""mariadbd </dev/null >/var/log/mariadb.log 2>&1 &
until mariadb -e '' 2>/dev/null; do
  kill -0 $! 2>/dev/null || {{ cat /var/log/mariadb.log; exit 1; }}
  sleep 0.1
done
mariadb --binary-mode <{_TABLES} && rm {_TABLES}"""

HAS_DATABASE = "Your shell has a running MariaDB server, which speaks MySQL: `mysql {} -e 'SQL'`."
ON_MARIADB = (
    "The server is MariaDB, where the makers run MySQL 8. It keeps temporary tables on disk, so "
    "that rows which tie come in the same order each time."
)


class MachineOptions(Options):
    image: str = Field(
        "ubuntu:24.04", pattern=_IMAGE_NAME, description="The Ubuntu or Debian image to build on."
    )
    install: bool = Field(True, description="`false` if `image` has all the programs already.")


class DatabaseOptions(Options):
    image: str = Field(
        "debian:12-slim",
        pattern=_IMAGE_NAME,
        description="The Debian image in which MariaDB is installed, unless it has it.",
    )


def machine(image: str, packages: str, *steps: str, workdir: str = "/") -> Stack:
    """A stack of one container, built from `image` with these Debian packages.

    Each step is a script for bash, run while the image is built.
    """
    install = (
        f"dpkg -s {packages} >/dev/null 2>&1 || {{ apt-get update -qq && "
        "DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "
        f"{packages} && apt-get clean; }}"
    )
    scripts = [install, *steps] if packages else steps
    lines = [f"FROM {image}", *(f"RUN {json.dumps(['bash', '-c', each])}" for each in scripts)]
    build = Build("\n".join([*lines, ""]))
    return Stack(Service(build=build, entrypoint=(), command=IDLE, workdir=workdir))


def database(options: DatabaseOptions, tables: bytes, *, fold_names: bool = False) -> Workspace:
    """A workspace with a running MariaDB server, which has been fed the SQL in `tables`."""
    stack = machine(
        options.image,
        "mariadb-server-core mariadb-client-core python3-pymysql",
        f"cat >/etc/mysql/my.cnf <<END\n{_SETTINGS.format(fold_names=fold_names)}END",
        "mariadb-install-db --auth-root-authentication-method=normal --skip-test-db >/dev/null",
        workdir=_DATABASE_FOLDER,
    )
    return Workspace(files={_TABLES: tables}, setup_commands=(_START,), stack=stack)


def within(path: Path, *places: str) -> Path:
    """The first of `places` that exists under the path, or else the path itself.

    A dataset may be named by its repository's folder, or by the part that matters.
    """
    return next((path / each for each in places if (path / each).exists()), path)


def beside(row: Row, folders: Sequence[Path], name: str) -> str:
    """The text of a file that the rows come with."""
    for folder in folders:
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return _text(path)
    raise row.error(
        f"it needs {name}, which is not in {folders[0]}; set `dataset:` to a copy of the makers' "
        "repository, or put the file there"
    )


@lru_cache(maxsize=16)
def _decoded(path: Path, changed: int) -> str:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return str(file.read())


def _text(path: Path) -> str:
    try:
        return _decoded(path, path.stat().st_mtime_ns)
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: cannot be read as UTF-8 text: {error}") from None


def setting_aside(
    name: Callable[[Row], str], flaw: Callable[[Row], str | None]
) -> Callable[[Iterable[Row], Sequence[str], list[str]], Iterator[Row]]:
    """A `Benchmark.screen` that leaves out the rows that have a flaw, and names them."""

    def screen(rows: Iterable[Row], wanted: Sequence[str], warnings: list[str]) -> Iterator[Row]:
        left_out: dict[str, list[str]] = {}
        for row in rows:
            if not (why := flaw(row)):
                yield row
            elif name(row) in wanted:
                raise row.error(f"{name(row)} cannot be run, as it {why}")
            else:
                left_out.setdefault(why, []).append(name(row))
        for why, names in () if wanted else left_out.items():
            warnings.append(f"Set aside, as each {why}: {', '.join(names)}.")

    return screen
