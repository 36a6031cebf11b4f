"""Faults that fall on some patients or on one site, and values whose unit has changed."""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import heartline
from heartline.common.findings import findings_in
from tests.scoring.test_findings import LINEAR, alarm_ids

CREATININE, HBA1C = "2160-0", "4548-4"


@pytest.fixture(scope="module")
def sites(shared):
    """The clinic at two sites, and at a third of three patients. With a model of it, and that model's sound list."""
    sys.path.insert(0, str(shared / "faults/feeds"))
    try:
        made = SimpleNamespace(**runpy.run_path(str(shared / "faults/feeds/sites.py")))
    finally:
        sys.path.pop(0)
    made.tables = made.two_sites(1200)
    made.tables["patients"].loc[:2, "SITE"] = "jane doe's"
    made.model = heartline.fit(heartline.features(made.tables, study=LINEAR, quiet=True))
    made.sound = made.model.score(made.tables, quiet=True)
    return made


def scaled(sites, code, since, factor):
    return sites.south_changes(code, since, VALUE=lambda rows: rows.VALUE * factor)


def without(tables, name, is_lost):
    return tables | {name: tables[name][~is_lost(tables[name])]}


def test_sound_sites_raise_no_alarm_and_the_profile_names_no_small_one(sites):
    profile = sites.model.risk_model.record.profile
    assert sites.sound.alarms == [] and set(profile["sites"]) == {"north", "south"}
    assert "jane" not in json.dumps(profile).lower()


def test_each_fault_gets_one_alarm_that_names_its_patients_or_its_site(sites):
    """They are of different feeds, so that one list shows them all."""
    tables = sites.cut("conditions", 0.8)(sites.south_without("medications")(sites.tables))
    tables = without(sites.FAULTS["south-changes-code"](tables), "encounters", lambda rows: rows.START < "2018")
    scores = sites.model.score(tables, accept=["feed-missing:condition:20%", "feed-mising"], quiet=True)
    starts = ["feed-missing:condition:", "feed-missing:medicine@south", "feed-starts:visit:2018"]
    starts.append("feed-stops:loinc/2160-0@south:2021-0")
    assert all(map(str.startswith, sorted(alarm_ids(scores)), starts)) and len(scores.alarms) == len(starts)
    data = {each.id.rstrip("0123456789%"): each.data for each in scores.findings}
    assert data["feed-missing:condition:"]["start"] == pytest.approx(0.8, abs=0.06)
    assert data["accept-unmatched"]["ids"] == ["feed-missing:condition:20%", "feed-mising"]


def test_scattered_patients_without_labs_and_a_site_with_a_code_of_its_own_are_held_against_the_profile(sites):
    tables = without(sites.tables, "observations", lambda rows: rows.PATIENT.str[-1].isin([*"1357"]))
    tables = sites.south_changes(CREATININE, "2012", CODE=lambda rows: "LAB17")(tables)
    found = alarm_ids(sites.model.score(tables, quiet=True))
    assert found == ["feed-scarce:reading", "feed-absent:loinc/2160-0@south"]


@pytest.mark.parametrize(
    ("code", "since", "factor", "at_south", "alarm"),
    [
        (HBA1C, "2021-03", 7.2, False, "unit-changes:loinc/4548-4:2021-0"),
        (CREATININE, "2012", 0.5, True, "unit-apart:loinc/2160-0@south"),
    ],
)
def test_values_in_another_unit_give_the_list_that_their_absence_would(sites, code, since, factor, at_south, alarm):
    readings = sites.tables["observations"]
    is_changed = (code == readings.CODE) & (since <= readings.DATE)
    is_changed &= sites.in_south(sites.tables, "observations") | (not at_south)
    changed = sites.tables | {"observations": readings.assign(VALUE=readings.VALUE * np.where(is_changed, factor, 1))}
    scores = sites.model.score(changed, quiet=True)
    [found] = alarm_ids(scores)
    [counted] = [each.data["values"] for each in scores.findings if each.id == "values-rescaled"]
    assert found.startswith(alarm) and counted == pytest.approx(is_changed.sum(), rel=0.05)
    absent = sites.model.score(sites.tables | {"observations": readings[~is_changed]}, quiet=True)
    risks = pd.concat([each.set_index("patient_id").risk for each in (scores, absent)], axis=1).dropna()
    assert np.isclose(*risks.to_numpy().T).mean() > 0.97 and len(risks) > 0.99 * len(sites.sound)


def test_training_sets_a_changed_unit_aside_unless_it_is_accepted_and_learns_what_a_site_lacks(sites):
    tables = sites.south_without("medications")(scaled(sites, CREATININE, "2020-03", 0.5)(sites.tables))
    levels = {each.id: each.level for each in findings_in(heartline.features(tables, quiet=True).attrs["quality"])}
    [alarm] = [id for id, level in levels.items() if level == "alarm"]
    assert alarm.startswith("unit-changes:loinc/2160-0@south:2020") and "values-rescaled" in levels
    assert levels["feed-missing:medicine@south"] == "caution"
    rows = heartline.features(tables, study=LINEAR | {"accept": [alarm]}, quiet=True)
    scores = heartline.fit(rows).score(tables, quiet=True)
    found = [*findings_in(rows.attrs["quality"]), *scores.findings]
    assert scores.alarms == [] and "values-rescaled" not in [each.id for each in found]


def test_a_closure_and_a_new_site_are_no_alarm(sites):
    people = sites.tables["patients"]
    is_new = people.index >= 900
    tables = {"patients": people.assign(SITE=people.SITE.mask(is_new, "east"))[~is_new | (people.DEATHDATE == "")]}
    for name in sites.tables.keys() - {"patients"}:
        rows = sites.tables[name]
        days = rows.iloc[:, 0]
        is_kept = ~days.between("2021-08-02", "2021-08-22") & rows.PATIENT.isin(tables["patients"].Id)
        tables[name] = rows[is_kept & (~rows.PATIENT.isin(people.Id[is_new]) | (days >= "2021-06"))]
    assert sites.model.score(tables, quiet=True).alarms == []


def test_a_site_without_outcomes_is_an_alarm_and_of_two_like_sites_neither_is_blamed_for_a_unit(sites):
    tables = scaled(sites, CREATININE, "2012", 88.4)(sites.tables)
    tables = without(tables, "conditions", lambda rows: (rows.CODE == "I50.9") & sites.in_south(tables, "conditions"))
    found = {each.id: each for each in findings_in(heartline.features(tables, quiet=True).attrs["quality"])}
    north, south = (f"unit-apart:loinc/2160-0@{site}" for site in ("north", "south"))
    assert {id for id, each in found.items() if each.level == "alarm"} == {"feed-missing:outcome@south", north, south}
    assert "times those at the site north" in found[south].message and "values-rescaled" not in found


def test_a_childrens_site_is_no_alarm_and_a_renal_clinic_keeps_its_values(sites):
    people, readings = sites.tables["patients"].copy(), sites.tables["observations"]
    children, renal = people.Id[700:1000], people.Id[1000:]
    people.loc[children.index, ["SITE", "BIRTHDATE"]] = "children", "2008-01-01"
    people.loc[renal.index, "SITE"] = "renal"
    factors = np.select([readings.PATIENT.isin(children), readings.PATIENT.isin(renal)], [0.3, 3], 1)
    readings = readings.assign(VALUE=readings.VALUE * np.where(readings.CODE == CREATININE, factors, 1))
    tables = sites.tables | {"patients": people, "observations": readings}
    scores = sites.model.score(without(tables, "conditions", lambda rows: rows.PATIENT.isin(children)), quiet=True)
    assert alarm_ids(scores) == ["unit-apart:loinc/2160-0@renal"]
    assert "values-rescaled" not in [each.id for each in scores.findings]
