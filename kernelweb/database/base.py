"""Django's PostgreSQL backend, with a pool that gets over a restart of the server at once."""

from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        """One dead connection means that all are. Django's own check would sleep 1, 2, 4… s after each."""
        connection = super().get_new_connection(conn_params)
        if not (pool := self.pool):
            return connection
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            pool.drain()
            pool.putconn(connection)
            return super().get_new_connection(conn_params)
        return connection
