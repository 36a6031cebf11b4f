import io
import json
import pickle
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.study import migrated
from heartline.training import model as model_file
from heartline.training.model import load_model
from heartline.training.rows import Rows
from heartline.training.scoring.risks import risks_on

# Each folder holds a model, and rows with the risks that its release gave them. These digests are release 0.2's.
RELEASED_DIGESTS = {
    "format-1": "4cc465cf78eecce920089c7848dc78e56c17f62d94591fdb3dddd2b631db9153",
    "format-2": "67863a6540091a51f4cbd683f0d93159995f02f6535ef494cbcf79b9b9978105",
}


def pack(file, members):
    with tarfile.open(file, "w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file


@pytest.fixture
def files(with_trees, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with_trees.save(folder)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_model_is_json_that_names_no_patient(files, run):
    assert {name: type(json.loads(content)) for name, content in files.items()} == dict.fromkeys(
        ["manifest.json", "heartline.json", "xgboost.json", "refit-1.json", "refit-2.json", "refit-3.json"], dict
    )
    contents = [*files.values(), *(file.read_bytes() for file in (run.folder / "model").iterdir())]
    assert not any(word in content for content in contents for word in (b"patient-0-", b"patient-1-", b"Lone-"))


def test_an_archive_its_folder_and_its_loose_files_are_one_model(run, with_trees, tmp_path):
    shutil.copy(run.archive, tmp_path)
    for path in (tmp_path, run.folder / "model"):
        assert load_model(path).digest == run.model.digest != with_trees.digest


def test_a_stored_model_keeps_its_ranges(bent, with_trees, linear, tmp_path):
    for model in (with_trees, linear):
        model.pack(tmp_path / "model.tar.gz")
        ours, stored = (each.risk_and_range(bent[0][:50]) for each in (model, load_model(tmp_path)))
        assert pd.DataFrame(ours).equals(pd.DataFrame(stored)) and len(ours) == 3


def test_a_model_without_trees_may_take_the_folder_of_one_with_them(linear, with_trees, tmp_path):
    for model in (with_trees, linear):
        model.save(tmp_path)
    assert load_model(tmp_path).digest == linear.digest and linear.booster is None


@pytest.mark.parametrize(("folder", "digest"), RELEASED_DIGESTS.items())
def test_a_model_of_an_earlier_release_keeps_its_risks_and_its_digest(tmp_path, folder, digest):
    stored = Path(__file__).parent / folder
    rows, opened = pd.read_csv(stored / "rows.csv"), load_model(stored)
    opened.save(tmp_path)
    for model in (opened, load_model(tmp_path)):
        assert model.risk(rows) == pytest.approx(rows.risk, rel=1e-12) and model.digest == digest
        assert list(model.risk_and_range(rows)) == ["risk"]
        assert model.parts["linear"].risk(rows) == pytest.approx(rows.logistic_risk)
        assert migrated(model.study).inputs.all_codes == bool(model.code_inputs) == (folder == "format-2")


def test_a_model_of_format_3_gives_the_risk_that_it_gave_and_a_smaller_one_for_the_days_left(tmp_path):
    stored = Path(__file__).parent / "format-3"
    rows, opened = pd.read_csv(stored / "rows.csv"), load_model(stored)
    opened.save(tmp_path)
    assert load_model(tmp_path).digest == opened.digest == (stored / "digest.txt").read_text().strip()
    day = pd.to_datetime(rows.index_date).max().date()
    listed = risks_on(day, opened, Rows.of(rows), migrated(opened.study))
    assert listed.risk_at_index.tolist() == pytest.approx(rows.risk.tolist(), rel=1e-12)
    assert "risk_low" not in listed
    is_new = listed.days_left == 365
    assert (listed.risk < listed.risk_at_index).equals(~is_new) and is_new.any()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda good: b"",
        lambda good: b"patient_id,risk\n",
        lambda good: good[: len(good) // 2],
        lambda good: good[:-4],
        lambda good: good[:900] + bytes([good[900] ^ 1]) + good[901:],
    ],
)
def test_a_damaged_archive_is_refused(run, tmp_path, spoil):
    (tmp_path / "model.tar.gz").write_bytes(spoil(run.archive.read_bytes()))
    with pytest.raises(InputError, match="damaged or is not a Heartline model"):
        load_model(tmp_path / "model.tar.gz")


@pytest.mark.parametrize(
    "change",
    [
        lambda files: {"xgboost-model": pickle.dumps({}), "../outside": b"x"},
        lambda files: files | {"xgboost.json": files["xgboost.json"].replace(b"1", b"2")},
        lambda files: files | {"manifest.json": b"[]"},
        lambda files: {name: content for name, content in files.items() if name != "heartline.json"},
    ],
)
def test_a_foreign_or_edited_archive_is_refused_and_never_unpacked(files, tmp_path, change):
    with pytest.raises(InputError, match="damaged or is not a Heartline model"):
        load_model(pack(tmp_path / "model.tar.gz", change(files)))
    assert [file.name for file in tmp_path.iterdir()] == ["model.tar.gz"] and not (tmp_path.parent / "outside").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"model format 5.*Upgrade"):
        load_model(pack(tmp_path / "model.tar.gz", {"manifest.json": b'{"format_version": 5}'}))


def test_a_huge_or_absent_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_MEGABYTES", 1)
    with pytest.raises(InputError, match="over 1 MB"):
        load_model(pack(tmp_path / "model.tar.gz", {"xgboost.json": bytes(2**21)}))
    with pytest.raises(InputError, match="no model at"):
        load_model(tmp_path / "absent.tar.gz")
