"""How many statements Postgres has run for the service."""

import psycopg
from psycopg import sql

from scalelab.stack.stack import Stack

INSTALL = "CREATE SCHEMA IF NOT EXISTS scalelab; CREATE EXTENSION IF NOT EXISTS pg_stat_statements SCHEMA scalelab"
# The service may have installed the extension itself, in a schema of its own choice.
SCHEMA = """
    SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'pg_stat_statements'
"""
COUNT = sql.SQL("SELECT coalesce(sum(calls), 0)::bigint FROM {}.pg_stat_statements(false)")


class Statements:
    """One serves every load of a stack, since connecting takes longer than reading."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._connection: psycopg.Connection | None = None

    def count(self) -> float:
        try:
            if self._connection is None or self._connection.closed:
                assert self._stack.postgres
                self._connection = self._stack.postgres.connect()
                self._stack.processes["postgres"].usage.exclude(self._connection.info.backend_pid)
                self._connection.execute(INSTALL)
                self._query = COUNT.format(sql.Identifier(self._connection.execute(SCHEMA).fetchall()[0][0]))
            return float(self._connection.execute(self._query).fetchall()[0][0])
        except psycopg.Error as error:
            self.close()
            raise ConnectionError(error) from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
