"""A table's own column `split`."""

import numpy as np

import heartline
from tests.table.cohort import LABEL, labelled


def test_a_patient_with_any_row_marked_test_is_held_out_whole():
    table = labelled(400).assign(split=np.where(np.arange(400) % 4 == 0, "test", "train"))
    marked = table.groupby("mrn").split.agg(set)
    assert (marked == {"train", "test"}).sum() > 10

    rows = heartline.features(table, study={"table": LABEL}, quiet=True)
    expected = {patient: {"test" if "test" in marks else "train"} for patient, marks in marked.items()}
    assert rows.groupby("patient_id").split.agg(set).to_dict() == expected
