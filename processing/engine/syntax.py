"""DuckDB's syntax tree of a user's query, which shows what it reads without running it."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from heartline.common.errors import InputError


def select_tree(sql: str, title: str) -> dict[str, Any] | None:
    """The tree of one SELECT, or None for any other statement or for several. Messages call it `title`."""
    with duckdb.connect() as parser:
        [(text,)] = parser.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = json.loads(text)
    if tree.get("error_type") == "parser":
        raise InputError(f"The SQL of {title} is wrong: {tree['error_message'].splitlines()[0]}.")
    return tree if len(tree.get("statements", ())) == 1 else None


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(branch)
