"""Train and Evaluate keep to the memory limit."""

import pytest

from heartline.training.capacity import FEWEST_ROWS, fits_at_once
from heartline.training.rows import Rows
from heartline.training.train import fit
from tests.training.simulation import feature_table


def test_a_table_past_the_limit_is_sampled_and_its_risks_stay_right(study_with, monkeypatch):
    rows = feature_table(20_000)
    assert fits_at_once(Rows(rows)) > 1
    monkeypatch.setenv("HEARTLINE_MEMORY_LIMIT", "1MB")
    model = fit(rows, study_with())
    assert fits_at_once(Rows(rows)) == 1 and model.record.trained_on["sampled_rows"] == FEWEST_ROWS
    assert model.risk(rows).mean() == pytest.approx(rows.label.mean(), rel=0.03)
