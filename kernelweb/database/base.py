"""Django's PostgreSQL backend, with a pool that gets over a restart of the server at once."""

import time
from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool, PoolTimeout

_PATIENCE_S = 20


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        """One dead connection means that all are. Django's own check would sleep 1, 2, 4… s after each."""
        connection = self._ask_patiently(conn_params)
        if pool := self.pool:
            try:
                ConnectionPool.check_connection(connection)
            except psycopg.OperationalError:
                pool.drain()
                pool.putconn(connection)
                return self._ask_patiently(conn_params)
        return connection

    def _ask_patiently(self, conn_params: dict[str, Any]) -> Any:
        """A pool that has given up on the server tries again only when it is asked again."""
        give_up_at = time.monotonic() + _PATIENCE_S
        while time.monotonic() < give_up_at:
            try:
                return super().get_new_connection(conn_params)
            except PoolTimeout:
                continue
        raise psycopg.OperationalError(f"PostgreSQL gave no connection in {_PATIENCE_S} s")
