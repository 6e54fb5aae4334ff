"""Queries the MariaDB server of a sandbox."""

import json

from liftbench.core.sandbox import Command, Sandbox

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
    """None from a statement that gives no rows. GROUP_CONCAT is cut short as in MySQL."""
    argv = ["/usr/bin/python3", "-I", "-c", _CLIENT, database]
    sent = statement.encode(errors="replace")
    outcome = await sandbox.run(
        Command(argv, sent, seconds or SECONDS, max_output=_MAX_RESULT_BYTES)
    )
    if not outcome.ok:
        raise QueryError(outcome.limit or outcome.text[-500:].strip())
    rows: list[str] | None = json.loads(outcome.stdout)
    return rows
