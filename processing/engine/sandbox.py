"""Sealing a database in which a user's SQL will run. A model from anywhere may hold such SQL."""

import duckdb

_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "enable_external_access": False,
    "allowed_configs": ["memory_limit", "preserve_insertion_order"],  # a shard changes these as it works
    "lock_configuration": True,
}


def seal(connection: duckdb.DuckDBPyConnection) -> None:
    """From now on it can reach no network, and no file but those to which it spills."""
    for setting, value in _SEALED.items():
        connection.execute(f"SET {setting} = {value}")
