"""`heartline features --format meds`."""

import json

import meds
import pandas as pd
import pytest
from pyarrow import parquet

from tests.features.hospital import busy_hospital
from tests.processing import records as r

STUDY = "horizon_years = 1\ninputs.min_patients = 2\n"


def export(heartline, tmp_path, data):
    (tmp_path / "study.toml").write_text(STUDY)
    done = heartline("features", data, "--study", "study.toml", "--format", "meds", "--out", "meds")
    assert done.returncode == 0, done.stderr
    return tmp_path / "meds"


@pytest.mark.parametrize("source", ["ours", "omop-all-tables"])
def test_the_dataset_is_valid_and_gives_the_same_rows(build, heartline, new_folder, request, tmp_path, source):
    if source == "ours":
        records = busy_hospital().condition("3", "2019-05-05").patient("Å-9", died="2020-01-01", SITE="North")
        data = r.write_synthea(records.reading("Å-9", "2017-05-05"), new_folder())
    else:
        data = request.getfixturevalue("shared") / "data" / source
    out = export(heartline, tmp_path, data)
    files = {
        meds.CodeMetadataSchema: meds.code_metadata_filepath,
        meds.SubjectSplitSchema: meds.subject_splits_filepath,
    }
    for schema, name in files.items():
        schema.validate(parquet.read_table(out / name))
    splits = pd.read_parquet(out / meds.subject_splits_filepath).set_index("subject_id").split
    for split in (meds.train_split, meds.tuning_split, meds.held_out_split):
        for schema, folder in {meds.DataSchema: "data", meds.LabelSchema: "labels"}.items():
            shard = parquet.read_table(out / folder / split / "0.parquet")
            schema.validate(shard)
            assert set(splits[shard["subject_id"].to_pylist()]) <= {split}
    codes = pd.read_parquet(out / meds.code_metadata_filepath).explode("parent_codes")
    assert not (codes.code == codes.parent_codes).any()
    meds.DatasetMetadataSchema.validate(json.loads((out / meds.dataset_metadata_filepath).read_text()))

    first, again = build(data, STUDY), build(out, STUDY)
    ids = pd.read_parquet(out / "metadata/subject_ids.parquet").astype(str).set_index("subject_id").patient_id
    rows = again.rows.assign(patient_id=again.rows.patient_id.map(ids)).sort_values(["patient_id", "index_date"])
    pd.testing.assert_frame_equal(rows.reset_index(drop=True), first.rows, check_dtype=False, rtol=1e-6)
    assert sorted(again.code_inputs.code.unique()) == sorted(first.code_inputs.code.unique())
    labels = pd.read_parquet(out / "labels")
    assert (len(labels), labels.boolean_value.sum()) == (first.rows.label.count(), first.rows.label.sum() or None)
