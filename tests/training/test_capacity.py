"""Train and Evaluate keep to the memory limit."""

import numpy as np
import pytest

from heartline.training.capacity import FEWEST_ROWS, fits_at_once
from heartline.training.estimators.exposure import Exposure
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


@pytest.mark.parametrize("most_rows", [600, 3000], ids=["cases sampled too", "every case"])
def test_a_sample_is_weighted_up_to_the_rows_that_it_stands_for(most_rows):
    """The test above cannot tell, since the level of the risks is set on all the rows afterwards."""
    everyone = Exposure.of(feature_table(6000), "outcome", 1826.25)
    factor = everyone.case_control_weights(most_rows, seed=0)
    assert np.count_nonzero(factor) == most_rows
    for side in (everyone.event, ~everyone.event):
        assert factor[side].sum() == pytest.approx(side.sum())
    sample = everyone.sampled(factor)
    assert sample.event.mean() > 1.5 * everyone.event.mean()
    assert np.average(sample.event, weights=sample.weight) == pytest.approx(everyone.event.mean())
