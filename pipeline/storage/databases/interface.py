"""What Heartline asks of a database."""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Batches = Generator[Sequence[Sequence[Any]], None, None]


@dataclass(frozen=True)
class Selection:
    table: str
    columns: list[str]
    dates: Collection[str]  # those of the columns that hold a day or a time
    keeps_types: bool = False  # a view needs them, where a reader takes text


class Database(Protocol):
    """An open connection, for one schema."""

    def table_names(self) -> set[str]:
        """Of its tables and views."""

    def column_names(self, table: str) -> list[str]: ...

    def batches(self, selection: Selection, size: int) -> Batches:
        """All the rows, about `size` at a time."""


def quoted(*names: str) -> str:
    """A name, or a schema's and a table's, as standard SQL quotes them."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
