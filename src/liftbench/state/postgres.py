"""Reads a trial's PostgreSQL database over a connection of liftbench's own. All of it blocks."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

from liftbench.core.errors import TrialError, describe, missing_extra
from liftbench.state.evidence import StateTooLargeError
from liftbench.state.sqlite import MAX_ROWS, SCHEMA, quoted

if TYPE_CHECKING:
    from psycopg import Connection

NAME = "postgres"
"""The name by which a task's SQL and a difference refer to this database."""
_VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD"}
_OWN = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
_RELATIONS = f"""
    SELECT c.*, n.nspname,
        CASE n.nspname WHEN 'public' THEN c.relname::text ELSE n.nspname || '.' || c.relname END AS label
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {_OWN}"""
_TABLES = f"""
    SELECT label, nspname, relname, ARRAY(
        SELECT attname::text FROM pg_index i JOIN pg_attribute a
            ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey)
        WHERE i.indrelid = c.oid AND i.indisprimary)
    FROM ({_RELATIONS}) c WHERE relkind = 'r' OR (relkind = 'm' AND relispopulated)"""
# The names of indexes and constraints are left out, as two right routes choose different ones.
_DEFINITIONS = f"""
    WITH c AS ({_RELATIONS})
    SELECT jsonb_strip_nulls(jsonb_build_object('table', label, 'column', attname,
        'type', format_type(atttypid, atttypmod), 'not null', nullif(attnotnull, false),
        'default', pg_get_expr(adbin, adrelid)))::text
    FROM c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE relkind IN ('r', 'p')
    UNION ALL SELECT jsonb_build_object('table', label, 'unique', indisunique,
        'index', regexp_replace(pg_get_indexdef(indexrelid), '^.*? USING ', ''))::text
    FROM c JOIN pg_index ON indrelid = c.oid
    UNION ALL SELECT jsonb_build_object('table', label, 'constraint', pg_get_constraintdef(k.oid))::text
    FROM c JOIN pg_constraint k ON conrelid = c.oid
    UNION ALL SELECT jsonb_build_object('table', label, 'view', pg_get_viewdef(oid))::text
    FROM c WHERE relkind IN ('v', 'm')
    UNION ALL SELECT jsonb_build_object('table', label, 'trigger', pg_get_triggerdef(t.oid))::text
    FROM c JOIN pg_trigger t ON tgrelid = c.oid WHERE NOT tgisinternal
    UNION ALL SELECT jsonb_build_object('table', label, 'row security', true)::text
    FROM c WHERE relrowsecurity
    UNION ALL SELECT jsonb_build_object('table', label, 'policy', polcmd,
        'using', pg_get_expr(polqual, polrelid), 'check', pg_get_expr(polwithcheck, polrelid))::text
    FROM c JOIN pg_policy ON polrelid = c.oid
    UNION ALL SELECT jsonb_build_object('table', label, 'grant', privilege_type,
        'to', grantee::regrole::text)::text
    FROM c, aclexplode(relacl) WHERE grantee <> relowner
    UNION ALL SELECT jsonb_build_object('function', p.oid::regprocedure::text, 'body', prosrc)::text
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE {_OWN}
    UNION ALL SELECT jsonb_build_object('type', enumtypid::regtype::text, 'value', enumlabel)::text
    FROM pg_enum
    UNION ALL SELECT jsonb_build_object('schema', nspname)::text FROM pg_namespace n WHERE {_OWN}"""
_CHECKSUMS = """
    SELECT cells.key, sum(hashtextextended(cells.value, 0)) FROM ONLY {} t, LATERAL (
        SELECT * FROM jsonb_each_text(to_jsonb(t.*)) UNION ALL SELECT '', to_jsonb(t.*)::text) cells
    GROUP BY 1"""


def require_driver() -> None:
    if not find_spec("psycopg"):
        raise missing_extra("postgres", "Reading a PostgreSQL database")


class StatementError(Exception):
    def __init__(self, message: str, *, is_syntax: bool) -> None:
        super().__init__(message)
        self.is_syntax = is_syntax


@dataclass
class Postgres:
    url: str
    environ: Mapping[str, str]
    spool: Path
    """A file that holds the rows of the start, so that they need no memory."""
    keys: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each table's primary key."""

    @contextmanager
    def _connected(self) -> Iterator["Connection[Any]"]:
        import psycopg

        try:
            # libpq reads this process's variables by itself, but not those of `.env`.
            given = {key: self.environ[v] for key, v in _VARIABLES.items() if v in self.environ}
            settings: dict[str, Any] = {"connect_timeout": 20, **given}
            settings |= psycopg.conninfo.conninfo_to_dict(self.url)
            with psycopg.connect(**settings) as connection:
                connection.execute("SET statement_timeout = '10min'; SET lock_timeout = '1min'")
                connection.commit()
                yield connection
        except psycopg.Error as error:
            why = describe(error).replace(self.url, "its address")
            raise TrialError("sandbox_error", f"PostgreSQL cannot be read: {why}") from None

    @contextmanager
    def _reading(self) -> Iterator["Connection[Any]"]:
        with self._connected() as connection:
            # Without `row_security = off`, a policy could hide rows from this reader unnoticed.
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; "
                "SET row_security = off; SET timezone = 'UTC'"
            )
            yield connection

    def run(self, sql: str, *, may_write: bool) -> list[list[Any]]:
        """Run the SQL and return its rows. Raises StatementError if the database refuses it."""
        import psycopg

        with self._connected() as connection:
            connection.read_only = not may_write
            try:
                cursor = connection.execute(sql.encode())
                rows = cursor.fetchmany(MAX_ROWS) if cursor.description else []
                connection.commit()
            except psycopg.Error as error:
                if connection.broken:
                    raise
                is_syntax = isinstance(error, psycopg.errors.SyntaxError)
                raise StatementError(describe(error), is_syntax=is_syntax) from None
        return list(map(list, rows))

    def note_start(self) -> int:
        """Returns a checksum of the rows that does not depend on their order."""
        self.spool.unlink(missing_ok=True)
        with closing(sqlite3.connect(self.spool)) as spool:
            spool.executescript("PRAGMA synchronous = OFF; CREATE TABLE rows (sign, name, row)")
            spool.executemany("INSERT INTO rows VALUES (-1, ?, ?)", self.rows())
            spool.commit()
            return sum(crc32(row) for (row,) in spool.execute("SELECT CAST(row AS BLOB) FROM rows"))

    def changes(self) -> dict[str, list[tuple[str, int]]]:
        """By table, each row as JSON with how many were added since `note_start`."""
        with closing(sqlite3.connect(self.spool)) as spool:  # Closing it undoes the insert.
            spool.executemany("INSERT INTO rows VALUES (1, ?, ?)", self.rows())
            rows = spool.execute(
                "SELECT name, row, sum(sign) FROM rows GROUP BY name, row HAVING sum(sign) != 0"
            ).fetchmany(MAX_ROWS + 1)
        if len(rows) > MAX_ROWS:
            raise StateTooLargeError
        found = defaultdict(list)
        for name, row, number in rows:
            found[name].append((row, number))
        return dict(found)

    def checksums(self) -> set[str]:
        """Each definition, and a checksum for each table and each column, in any order of rows."""
        with self._reading() as connection:
            found = {row for (row,) in connection.execute(_DEFINITIONS)}
            for label, schema, table, _ in connection.execute(_TABLES).fetchall():
                sql = _CHECKSUMS.format(f"{quoted(schema)}.{quoted(table)}")
                sums = connection.execute(sql.encode())
                found |= {f"{label}.{column} {checksum}" for column, checksum in sums}
        return found

    def rows(self) -> Iterator[tuple[str, str]]:
        """Every schema definition and every row, as (table name, JSON)."""
        with self._reading() as connection:
            yield from ((SCHEMA, row) for (row,) in connection.execute(_DEFINITIONS))
            for label, schema, table, key in connection.execute(_TABLES).fetchall():
                self.keys[label] = key
                sql = f"SELECT to_jsonb(t.*)::text FROM ONLY {quoted(schema)}.{quoted(table)} t"
                with connection.cursor("rows") as cursor:
                    cursor.itersize = 5000
                    yield from ((label, row) for (row,) in cursor.execute(sql.encode()))
