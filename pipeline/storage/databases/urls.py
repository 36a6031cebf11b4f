"""A database's URL: reading it, and showing it without its secrets."""

import re
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from heartline.common.errors import InputError
from heartline.pipeline.storage.addresses import HOW_TO_WRITE

IN_A_FILE = {"sqlite": "SQLite", "duckdb": "DuckDB"}
_PUBLIC_OPTIONS = ("schema", "catalog", "warehouse")


def parsed(address: str) -> sa.URL:
    """Refuses a URL in which a password could be taken for a part that messages show."""
    unreadable = InputError(f"The database's URL cannot be read. {HOW_TO_WRITE}")
    try:
        url = sa.make_url(address)
    except (ArgumentError, ValueError):
        raise unreadable from None
    if url.get_backend_name() in IN_A_FILE and not url.host and Path(url.database or "").is_file():
        return url
    has_stray_at = re.search(r"@.*@|\?\w+=.*@", address, re.DOTALL)
    options = [value for name in _PUBLIC_OPTIONS for value in url.normalized_query.get(name, ())]
    # Other tools write options after a semicolon or a space, and SQLAlchemy takes them for part of a name.
    if has_stray_at or any(re.search("[;=@&#]", part or "") for part in (url.host, url.database, *options)):
        raise unreadable
    return url


def shown(address: str) -> str:
    """The URL for messages and the history: without the user, the password or any option that could be a secret."""
    url = parsed(address)
    options = {name: value for name, value in url.query.items() if name in _PUBLIC_OPTIONS}
    return str(sa.URL.create(url.drivername, None, None, url.host, url.port, url.database, options))


def without_secrets(text: str, url: sa.URL) -> str:
    secrets = [
        value for name, values in url.normalized_query.items() if name not in _PUBLIC_OPTIONS for value in values
    ]
    for secret in sorted(filter(None, [url.password, *secrets]), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
