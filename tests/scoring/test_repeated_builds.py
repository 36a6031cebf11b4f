"""Explaining and recalibrating read the records no more often than they must."""

from datetime import date
from functools import partial
from unittest import mock

import pytest

import heartline
from heartline.common.errors import InputError
from heartline.processing import opening
from heartline.training.scoring import last_build
from tests.scoring.conftest import write


@pytest.fixture
def readings():
    with mock.patch.object(opening, "load", wraps=opening.load) as load:
        yield load


@pytest.mark.parametrize("known_by", ["content", "times"])
def test_a_build_is_known_again_only_for_the_same_records_and_question(clinic, model, tmp_path, monkeypatch, known_by):
    monkeypatch.setattr(last_build, "_MOST_BYTES_TO_READ", 1 << 30 if known_by == "content" else 0)
    records = write({name: table[:9] for name, table in clinic.tables.items()}, tmp_path / "records")
    study, asked_for = model.study, partial(last_build.asked_for, model.risk_model)
    asked = asked_for(records, study, None)
    assert asked == asked_for(records, study, None)
    assert asked != asked_for(records, study, date(2020, 1, 1))
    assert asked != asked_for(records, study.accepting(["feed-stops:reading:2021-01"]), None)
    (records / "patients.csv").write_text((records / "patients.csv").read_text().replace("1", "2", 1))
    assert asked != asked_for(records, study, None)


def test_recalibrating_reads_once_and_an_explanation_then_not_at_all(clinic, model, readings):
    model.recalibrate(clinic.tables, quiet=True)
    dead = clinic.tables["patients"].query("DEATHDATE > ''")["Id"].iloc[0]
    with pytest.raises(InputError, match="has died"):
        model.explain(clinic.tables, dead)
    assert readings.call_count == 1


def test_the_same_model_opened_again_explains_from_its_list_and_another_does_not(clinic, model, readings, tmp_path):
    moved = model.recalibrate(clinic.tables, quiet=True)
    highest = model.score(clinic.tables, quiet=True).iloc[0]
    model.save(tmp_path / "model.tar.gz")
    readings.reset_mock()
    assert (
        heartline.load_model(tmp_path / "model.tar.gz").explain(clinic.tables, highest.patient_id).risk == highest.risk
    )
    assert readings.call_count == 0
    moved.explain(clinic.tables, highest.patient_id)
    assert readings.call_count == 1
