"""A MariaDB server in the agent's sandbox. The evidence is a hash of its tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.tool import Tool
from liftbench.core.world import TrialContext, World

SECONDS = 60.0
_MAX_RESULT_BYTES = 64 * 2**20
# A row's `repr` keeps its types, and InterCode tells 1 from 1.0 and '1'.
_CLIENT = """
import json, sys, pymysql
try:
    cursor = pymysql.connect(read_default_file="/etc/mysql/my.cnf", database=sys.argv[1],
                             unix_socket="mysql.sock", autocommit=True).cursor()
    cursor.execute("SET group_concat_max_len = 1024")
    cursor.execute(sys.stdin.buffer.read().decode())
    print(json.dumps(cursor.description and list(map(repr, cursor.fetchall()))))
except pymysql.Error as error:
    sys.exit(str(error))
"""


class QueryError(Exception):
    pass


async def query(
    sandbox: Sandbox, database: str, statement: str, seconds: float | None = None
) -> list[str] | None:
    """Run a statement in the sandbox's MariaDB, and return its rows. Raises QueryError.

    None from a statement that gives no rows. GROUP_CONCAT is cut short as in MySQL.
    """
    argv = ["/usr/bin/python3", "-I", "-c", _CLIENT, database]
    sent = statement.encode(errors="replace")
    outcome = await sandbox.run(
        Command(argv, sent, seconds or SECONDS, max_output=_MAX_RESULT_BYTES)
    )
    if not outcome.ok:
        raise QueryError(outcome.limit or outcome.text[-500:].strip())
    rows: list[str] | None = json.loads(outcome.stdout)
    return rows


@dataclass(frozen=True)
class Database(World):
    """A world that is a MariaDB database. Its reference is an SQL statement."""

    name: str
    tables: tuple[tuple[str, str], ...]
    """The name and the list of columns of each table that counts, as SQL."""

    hashed = False

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        assert trial.sandbox
        return await self.execute(trial.sandbox, trial.reference) or "Done."

    async def capture(self, trial: TrialContext) -> bytes | None:
        assert trial.sandbox
        return (await self.digest(trial.sandbox)).encode(errors="replace")

    async def execute(self, sandbox: Sandbox, statement: str) -> str | None:
        """Run the statement, and return what went wrong, if anything."""
        try:
            await query(sandbox, self.name, statement)
        except QueryError as error:
            return f"The statement fails: {error}"
        return None

    async def digest(self, sandbox: Sandbox) -> str:
        """Hash the tables as AgentBench does, so that the published hashes can be compared."""
        digests = []
        for name, columns in self.tables:
            rows = f"SELECT LEFT(MD5(CONCAT_WS(',', {columns})), 5) AS part FROM {name}"
            whole = f"SELECT MD5(GROUP_CONCAT(part ORDER BY part)) FROM ({rows}) AS parts"
            try:
                digests.append("".join(await query(sandbox, self.name, whole) or ()))
            except (QueryError, ValueError) as error:
                return f"no hash: {error}"
        return "_".join(sorted(map(bare_digest, digests)))


def bare_digest(result: str) -> str:
    """Take the hash out of a printed result, such as `[('5d41',)]`."""
    return result.strip("[](),' ")
