"""Train and Evaluate keep to the memory limit."""

import pytest

from heartline.processing.errors import InputError
from heartline.training.capacity import Footprint, fits_at_once
from heartline.training.evaluation.evaluate import evaluate, validate
from heartline.training.train import train


def test_a_table_past_the_limit_is_refused_before_any_work(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HEARTLINE_MEMORY_LIMIT", "1MB")
    features = run.folder / "features"
    for step in (
        lambda: train(features, tmp_path, run.study),
        lambda: evaluate(run.archive, features, tmp_path, analyze=None, data_fingerprint=""),
        lambda: validate(run.model, features, tmp_path, data_fingerprint=""),
    ):
        with pytest.raises(InputError, match=r"rows need about \d+ MB of memory, and there is room for 1 MB"):
            step()
    assert not any(tmp_path.iterdir())


def test_folds_take_turns_where_the_memory_holds_only_one(run, monkeypatch):
    features, outcomes = run.folder / "features", run.quality["result"]["outcome_rows"]
    needs = Footprint.of(features, outcomes)
    for fits in (1, 3):
        monkeypatch.setenv("HEARTLINE_MEMORY_LIMIT", f"{int(needs.held + (fits + 0.5) * needs.fitting)} bytes")
        assert fits_at_once(features, outcomes) == fits
