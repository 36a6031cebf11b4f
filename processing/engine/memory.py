"""How much memory a step may use: from the machine, or from the user's `HEARTLINE_MEMORY_LIMIT`."""

import os
from contextlib import suppress
from pathlib import Path

import duckdb

from heartline.processing.errors import InputError

LIBRARIES = 640 << 20  # what a step takes beside its tables: code, and the text that is being read or written
_BUILDS_SHARE = 0.5  # the rest is for whatever else the machine runs
_LEAST_SHARE = 256 << 20
# For each thread. Past this, tables spill to files, which the system caches while it has memory to spare.
_WORKING_MEMORY = 768 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def users_room() -> int | None:
    """The bytes that the user's limit leaves for a step's tables. A very low one cannot cover the libraries too."""
    if not (text := os.environ.get("HEARTLINE_MEMORY_LIMIT")):
        return None
    try:
        with duckdb.connect() as parser:
            [(limit,)] = parser.execute("SELECT parse_formatted_bytes(?)", [text]).fetchall()
    except duckdb.Error:
        raise InputError(f"'{text}' is no memory limit. Write it like 800MB or 4GB.") from None
    return max(limit - LIBRARIES, min(limit, _LEAST_SHARE))


def room_for_training() -> int:
    whole = _machine_memory() - LIBRARIES
    return min(whole, users_room() or whole)


def room_for_shard(threads: int | None = 1) -> int:
    """The most that a shard with so many threads may use: Spark runs one on each core. With None, it has them all."""
    cores = os.cpu_count() or 1
    share = int(_machine_memory() * _BUILDS_SHARE * min(threads or cores, cores) / cores)
    return users_room() or max(share, _LEAST_SHARE)


def working_memory(room: int, threads: int) -> int:
    """What a shard keeps to, unless a query cannot do without all its room, or the user has given it that."""
    return room if os.environ.get("HEARTLINE_MEMORY_LIMIT") else min(room, _WORKING_MEMORY * threads)


def _machine_memory() -> int:
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            sizes.append(int(Path(file).read_text()))
    return min(sizes)
