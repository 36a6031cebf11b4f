"""Running the build's stages on every shard. This is the engine for one machine, and `spark` has the other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from heartline.processing.engine.counts import Counts, summed
from heartline.processing.engine.shard import Shard, Table

Held = TypeVar("Held", covariant=True)
Made = TypeVar("Made")


class Shards(Protocol[Held]):
    """The same tables, such as `Records`, in each shard. After `map` or `kept`, use only what they return."""

    def map(self, stage: Callable[[Shard, Held], Made]) -> "Shards[Made]":
        """The tables that a stage makes of these. Spark runs the stage only when something is asked of them."""

    def kept(self) -> "Shards[Held]":
        """The same tables, stored, so that Spark does not make them again for each question."""

    def collect(self, look: Callable[[Shard, Held], Made]) -> list[Made]:
        """Each shard's answer to a question. Answers are small: they hold counts, and no records."""

    def counts(self) -> Counts:
        """All that the stages which led to these tables have counted. A look counts nothing."""

    def gather(self, pick: Callable[[Held], Table]) -> Table:
        """Every shard's rows of a finished table, in this machine's own shard."""

    def in_order(self, make: Callable[[Shard, Held], Iterable[pa.Table]]) -> Iterable[pa.Table]:
        """A table that is too large to gather, in parts.

        Its first column is a position, by which each shard's parts are sorted and which no two shards share.
        """


@dataclass(frozen=True)
class OneMachine(Shards[Held]):
    shard: Shard
    held: Held
    counted: Counts = field(default_factory=Counts)

    def map(self, stage: Callable[[Shard, Held], Made]) -> Shards[Made]:
        made, counts = self.shard.apply(stage, self.held)
        self.shard.drop(*self.shard.tables - set(tables_in(made)))
        return OneMachine(self.shard, made, summed([self.counted, counts]))

    def kept(self) -> Shards[Held]:
        return self

    def collect(self, look: Callable[[Shard, Held], Made]) -> list[Made]:
        answer, _ = self.shard.apply(look, self.held)
        return [answer]

    def counts(self) -> Counts:
        return self.counted

    def gather(self, pick: Callable[[Held], Table]) -> Table:
        return pick(self.held)

    def in_order(self, make: Callable[[Shard, Held], Iterable[pa.Table]]) -> Iterable[pa.Table]:
        return make(self.shard, self.held)


def tables_in(held: Any) -> Iterator[Table]:
    if isinstance(held, Table):
        yield held
    elif is_dataclass(held):
        yield from tables_in([getattr(held, each.name) for each in fields(held)])
    elif isinstance(held, list | tuple):
        for each in held:
            yield from tables_in(each)
