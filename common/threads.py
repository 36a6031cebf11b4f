"""Running jobs in threads, with their results in order, so that they are the same on any number of cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
MOST_THREADS = 8  # each holds its work in memory, and one thread takes all their results
_own_cores: int | None = None


def cores() -> int:
    return _own_cores or os.cpu_count() or 1


def keep_to_cores(number: int) -> None:
    """For a process that shares the machine with others of its job. More threads would only wait for each other."""
    global _own_cores
    _own_cores = number


def in_turn(jobs: Iterable[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """The jobs' results in their order. Only a few jobs run ahead of the caller, which bounds the memory."""
    threads = min(threads, MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > 2 * threads + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_parallel(function: Callable[..., Result], *arguments: Iterable[Any], at_once: int | None = None) -> list[Result]:
    """The function's result for each set of arguments, with at most one job on each core."""
    with ThreadPoolExecutor(min(at_once or cores(), cores())) as pool:
        return list(pool.map(function, *arguments))
