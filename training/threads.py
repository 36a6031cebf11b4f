"""Running fits side by side. Each is single-threaded, so its result is the same on any number of cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def in_parallel(function: Callable[..., T], *arguments: Iterable[Any], at_once: int | None = None) -> list[T]:
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(min(at_once or cores, cores)) as pool:
        return list(pool.map(function, *arguments))
