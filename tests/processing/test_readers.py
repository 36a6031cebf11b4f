"""The contract of every reader: the same facts give the same table, and every row is counted."""

import pandas as pd
import pytest

from heartline.processing.step import stage
from tests.processing import records as r

WRITERS = [r.write_parquet, r.write_parts, r.write_omop, r.write_omop_parquet, r.write_bundles, r.write_ndjson]


@pytest.fixture(scope="module", params=[True, False], ids=["listed codes", "all codes"])
def measured(request):
    return request.param


@pytest.fixture(scope="module")
def clean(build, measured):
    return build(r.population(), measured=measured)


@pytest.mark.parametrize("write", [r.write_synthea, *WRITERS])
def test_each_format_gives_the_same_table_raw_and_staged(build, study_from, measured, clean, new_folder, write):
    records = r.population()
    folder, staged = write(records, new_folder()), new_folder()
    built = build(folder, measured=measured)
    assert len(clean.rows) > 100 and clean.rows.label.any() and clean.rows.has_smoking.any()
    pd.testing.assert_frame_equal(built.rows, clean.rows, check_exact=True)
    assert built.quality["flow"] == clean.quality["flow"]
    read = sum(
        account["read"]
        for table, account in built.quality["tables"].items()
        if table not in ("death", "other resources")
    )
    assert read == sum(map(len, records.tables().values()))

    stage(folder, staged, study_from(measured=measured))
    again = build(staged, measured=measured)
    for each in (built, again):
        pd.testing.assert_frame_equal(each.code_inputs, clean.code_inputs, check_exact=True)
    assert measured or clean.code_inputs.code.nunique() > 6
    pd.testing.assert_frame_equal(again.rows, clean.rows, check_exact=True)
    assert again.quality == built.quality
