"""The examples in docs/development.md of adding a reader, a kind of index, a summary and an estimator work."""

import re
import sys

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from heartline.common.errors import InputError
from heartline.processing import readers
from heartline.processing.features import summaries
from heartline.processing.readers.source import known_formats
from heartline.processing.step import scoring_rows, stage
from heartline.processing.study import index_kinds, load_study
from heartline.training.evaluation.cross_validation import cross_validate
from heartline.training.rows import read_features
from tests.conftest import ROOT
from tests.features.hospital import PLAIN, hospital
from tests.processing import records as r
from tests.training.simulation import feature_table


def example(heading):
    section = (ROOT / "docs/development.md").read_text(encoding="utf-8").partition(f"### {heading}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def add_entry(monkeypatch, module, table, heading):
    [(name, entry)] = eval("{" + example(heading) + "}", vars(module)).items()
    monkeypatch.setitem(table, name, entry)


@pytest.fixture
def insurer_reader(tmp_path, monkeypatch):
    (tmp_path / "insurer.py").write_text(example("A reader"), encoding="utf-8")
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    known_formats.cache_clear()
    yield
    known_formats.cache_clear()
    sys.modules.pop(f"{readers.__name__}.insurer", None)


def test_one_new_file_is_a_reader(insurer_reader, build, study_from, new_folder):
    records, folder, staged = r.population(), new_folder(), new_folder()
    records.observations.clear()
    members = pd.DataFrame(records.patients)[["Id", "BIRTHDATE", "DEATHDATE", "GENDER"]]
    members.to_csv(folder / "members.csv", header=["member", "born", "died", "sex"], index=False)
    with pytest.raises(InputError, match="no claims table"):
        build(folder, PLAIN)
    pd.DataFrame(records.conditions).to_csv(
        folder / "claims.csv", header=["served", "member", "diagnosis"], index=False
    )
    stage(folder, staged, study_from(PLAIN))

    expected = build(r.write_tables(records.tables(), new_folder()), PLAIN).rows.drop(columns=["race", "ethnicity"])
    assert expected.label.any()
    for built in (build(folder, PLAIN), build(staged, PLAIN)):
        pd.testing.assert_frame_equal(built.rows[expected.columns], expected)
        assert built.quality["source"] == "insurer"
        assert built.quality["tables"]["claims"]["read"] == len(records.conditions)
    with pytest.raises(InputError, match="no visits table"):
        build(folder, PLAIN + 'index.at = "discharges"')


def test_one_entry_is_a_kind_of_index(monkeypatch, build, study_from, new_folder):
    add_entry(monkeypatch, index_kinds, index_kinds.INDEX_KINDS, "A kind of index")
    records = hospital().patient("a").stay("a", "2020-01-01", "2020-01-05").stay("a", "2021-12-20", "2021-12-28")
    folder, study = r.write_synthea(records, new_folder()), PLAIN + 'index.at = "week_after_discharge"'
    assert list(build(folder, study).of("a", "age")) == ["2020-01-12"]
    assert scoring_rows(folder, study_from(study)).rows.index_date.astype(str).tolist() == ["2020-01-12"]


def test_one_entry_is_a_summary(monkeypatch, build):
    add_entry(monkeypatch, summaries, summaries.VALUE_SUMMARIES, "A summary")
    records = hospital()
    for id, last in {"a": 1.5, "b": 3.0}.items():
        records.patient(id).visit(id, "2020-01-01")
        records.reading(id, "2018-01-01", 1.0, "2160-0").reading(id, "2019-01-01", last, "2160-0")
    built = build(records, PLAIN + 'index.at = "visits"\ninputs.min_patients = 2')
    name = "loinc/2160-0:change"
    assert read_features(built.folder).with_codes([name])[name].tolist() == [0.5, 2.0]


def test_one_file_is_an_estimator(tmp_path):
    (tmp_path / "by_age.py").write_text(example("An estimator"), encoding="utf-8")
    comparators = {"by_age": {"estimator": f"{tmp_path}/by_age.py:ByAge"}}
    study = load_study({"comparators": comparators, "training": {"model": "linear"}})
    found = cross_validate(feature_table(1500), study, folds=2).predictions
    assert roc_auc_score(found.label, found.comparator_by_age) > 0.6
    assert found.comparator_by_age.mean() == pytest.approx(found.label.mean(), rel=0.1)
