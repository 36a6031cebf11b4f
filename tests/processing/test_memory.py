"""The build keeps to its memory, and gives the same table in any amount of it."""

import os

import pytest

from heartline.common.errors import HeartlineError
from heartline.processing.engine import memory
from heartline.processing.engine.shard import open_shard
from heartline.processing.records import events
from tests.processing import records as r

MIB = 1 << 20
UNSPILLABLE = "SELECT len(list(n)) FROM range(4_000_000) numbers(n)"  # one list of 32 MB


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    monkeypatch.delenv("HEARTLINE_MEMORY_LIMIT", raising=False)


def test_the_budget_follows_the_machine_or_its_container(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 4 << 20}.get)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("max\n")
    assert (memory.shard_budget(None), memory.shard_budget()) == (8192 * MIB, 2048 * MIB)
    (tmp_path / "memory.max").write_text(f"{2 << 30}\n")
    assert (memory.shard_budget(None), memory.training_budget()) == (1024 * MIB, 1408 * MIB)


@pytest.mark.parametrize(("limit", "budget"), [("200MiB", 200), ("800MiB", 256), ("2GiB", 1408)])
def test_the_users_limit_leaves_room_for_the_libraries(monkeypatch, limit, budget):
    monkeypatch.setenv("HEARTLINE_MEMORY_LIMIT", limit)
    assert memory.shard_budget() == memory.training_budget() == memory.working_memory(budget * MIB, 1) == budget * MIB


def test_a_query_that_cannot_spill_gets_all_the_budget_and_no_more(monkeypatch):
    monkeypatch.setattr(memory, "_WORKING_MEMORY", 16 * MIB)
    with open_shard(512 * MIB, threads=1) as shard:
        assert shard.run("SELECT current_setting('memory_limit')") == [("16.0 MiB",)]
        assert shard.run("FROM made", made=shard.make(UNSPILLABLE)) == [(4_000_000,)]
    with pytest.raises(HeartlineError, match="need more than 25 MB"), open_shard(24 * MIB, threads=1) as shard:
        shard.run(UNSPILLABLE)


def test_running_out_while_a_result_is_being_read_gets_the_same_message():
    read, query = 0, "SELECT if(n < 3_000_000, n, error('Out of Memory Error')) FROM range(4_000_000) numbers(n)"
    with pytest.raises(HeartlineError, match="need more than"), open_shard(64 * MIB, threads=1) as shard:
        for part in shard.parts(query, 1000):
            read += len(part)
    assert read > 1000


def test_repeats_are_found_among_more_events_than_are_held_at_once(build, monkeypatch):
    records = r.population(30)
    repeats = [row for row in records.observations if row["CODE"] == r.SYSTOLIC] * 2
    records.observations += repeats
    whole = build(records)
    monkeypatch.setattr(events, "HASHES_AT_ONCE", 16)
    assert build(records).quality == whole.quality
    assert whole.set_aside("observations")["repeated row"] == len(repeats) > 300
