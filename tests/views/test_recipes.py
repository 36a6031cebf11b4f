"""Each recipe gives the feature table that the same facts give when they are prepared in pandas."""

import numpy as np
import pandas as pd
import pytest

import heartline
from tests.views.hospital import CODES, RECIPES, admissions, recipe


@pytest.fixture
def assert_same_table(tmp_path):
    def check(name, raw, prepared, **changes):
        quality = heartline.write_features(raw, tmp_path / "found", study=RECIPES / f"{name}.toml")
        study = {key: value for key, value in recipe(name).items() if key != "views"} | changes
        heartline.write_features(prepared, tmp_path / "expected", study=study)
        for file in ("code_inputs", "codes", "features"):
            found, expected = (pd.read_parquet(tmp_path / each / f"{file}.parquet") for each in ("found", "expected"))
            pd.testing.assert_frame_equal(found, expected)
        assert quality["alarms"] == [] and len(found) > 20 and (found.event == "outcome").any()
        assert "views-tested" in [each["id"] for each in quality["findings"]]
        return found

    return check


def named(table, **columns):
    """Heartline's columns, each from one of the table's, or else a constant."""
    return pd.DataFrame({name: table.get(source, source) for name, source in columns.items()})


def read_all(folder):
    return {file.name.split(".")[0].lower(): pd.read_csv(file, dtype=str) for file in folder.iterdir()}


def test_mimic(assert_same_table, shared):
    raw = read_all(shared / "data/mimic3-demo-raw")
    people, stays = raw["patients"], raw["admissions"]
    first, born = pd.to_datetime(people.subject_id.map(stays.groupby("subject_id").admittime.min())), people.dob
    is_hidden = first.dt.year - born.str[:4].astype(int) > 200
    people["born"] = born.mask(is_hidden, (first - pd.DateOffset(years=90)).dt.strftime("%F")).str[:10]
    emergencies = stays.dropna(subset="edregtime").assign(visit="ed " + stays.hadm_id)

    def coded(table):
        joined = table.merge(stays, on=["subject_id", "hadm_id"])
        return named(
            joined, PATIENT="subject_id", ENCOUNTER="hadm_id", START="dischtime", SYSTEM="icd9", CODE="icd9_code"
        )

    visits = [
        named(
            stays, Id="hadm_id", PATIENT="subject_id", START="admittime", STOP="dischtime", ENCOUNTERCLASS="inpatient"
        ),
        named(
            emergencies,
            Id="visit",
            PATIENT="subject_id",
            START="edregtime",
            STOP="edouttime",
            ENCOUNTERCLASS="emergency",
        ),
    ]
    drugs = raw["prescriptions"].assign(drug=lambda table: table.drug.str.lower())
    prepared = {
        "patients": named(people, Id="subject_id", GENDER="gender", BIRTHDATE="born", DEATHDATE="dod"),
        "encounters": pd.concat(visits),
        "conditions": coded(raw["diagnoses_icd"]),
        "procedures": coded(raw["procedures_icd"]),
        "medications": named(drugs, PATIENT="subject_id", START="startdate", CODE="drug"),
    }
    rows = assert_same_table("mimic", shared / "data/mimic3-demo-raw", prepared)
    assert len(rows) == 129 - 40 and is_hidden.any() and rows.age.max() < 95 and rows.comparator_lace.notna().all()


def test_eicu(assert_same_table, shared, tmp_path):
    raw = read_all(shared / "data/eicu-demo-raw")
    order = ["hospitaldischargeyear", "patienthealthsystemstayid", "unitvisitnumber", "patientunitstayid"]
    stays = raw["patient"].sort_values(order, key=pd.to_numeric).drop_duplicates("uniquepid")
    stays["born"] = (1999 - pd.to_numeric(stays.age.str.lstrip("> "))).astype("Int64").astype("string") + "-07-01"

    def first_day(table, minutes):
        table = table[table[minutes].astype(int) < 1440].merge(stays, on="patientunitstayid")
        return table.assign(time=pd.Timestamp("2000-01-01") + pd.to_timedelta(table[minutes].astype(int), "min"))

    diagnoses = first_day(raw["diagnosis"].dropna(subset="icd9code"), "diagnosisoffset")
    diagnoses["code"] = diagnoses.icd9code.str.split(",").str[0]
    drugs = first_day(
        raw["medication"].query("drugordercancelled == 'No'").dropna(subset="drughiclseqno"), "drugorderoffset"
    )
    vitals = raw["vitalaperiodic"].rename(columns={"noninvasivesystolic": "8480-6", "noninvasivediastolic": "8462-4"})
    vitals = (
        vitals.melt(["patientunitstayid", "observationoffset"], ["8480-6", "8462-4"]).dropna().assign(unit="mm[Hg]")
    )
    apache = raw["apachepatientresult"].rename(columns={"predictedhospitalmortality": "value"})
    apache = apache[(apache.apacheversion == "IVa") & (apache.value.astype(float) >= 0)]
    apache = apache.assign(variable="APACHE", observationoffset=1439)
    readings = first_day(pd.concat([vitals, apache]), "observationoffset")
    kept = stays[(stays.hospitaldischargeoffset.astype(int) >= 1440) & stays.hospitaldischargestatus.notna()]
    kept = kept.assign(died=kept.hospitaldischargestatus == "Expired")
    named(kept, patient_id="uniquepid", index_date="2000-01-01", boolean_value="died").to_csv(tmp_path / "index.csv")
    person = {"Id": "uniquepid", "GENDER": "gender", "RACE": "ethnicity", "SITE": "hospitalid", "BIRTHDATE": "born"}
    prepared = {
        "patients": named(stays, **person, DEATHDATE="", FOLLOW_UP_START="2000-01-01"),
        "conditions": named(diagnoses, PATIENT="uniquepid", START="time", CODE="code"),
        "medications": named(drugs, PATIENT="uniquepid", START="time", CODE="drughiclseqno", SYSTEM="hicl"),
        "observations": named(readings, PATIENT="uniquepid", DATE="time", CODE="variable", VALUE="value", UNITS="unit"),
    }
    index = {"at": "table", "file": str(tmp_path / "index.csv")}
    rows = assert_same_table("eicu", shared / "data/eicu-demo-raw", prepared, index=index).set_index("patient_id")
    scores = readings[readings.variable == "APACHE"].set_index("uniquepid").value.astype(float).reindex(rows.index)
    np.testing.assert_allclose(rows.comparator_apache, scores, rtol=1e-6)


def test_medicare(assert_same_table, tmp_path):
    random, ids = np.random.default_rng(0), [f"{number:016X}" for number in range(80)]
    people = pd.DataFrame({"DESYNPUF_ID": ids, "BENE_SEX_IDENT_CD": random.integers(1, 3, 80)})
    people["BENE_BIRTH_DT"] = random.integers(1925, 1950, 80) * 10_000 + 701
    people["died"] = np.where(random.random(80) < 0.1, "20101201", "")
    starts = pd.Timestamp("2008-01-01") + pd.to_timedelta(random.integers(0, 1060, 900), "D")
    claims = pd.DataFrame({"DESYNPUF_ID": random.choice(ids, 900), "CLM_ID": range(900), "start": starts})
    claims["setting"] = random.choice(["inpatient", "outpatient"], 900, p=[0.1, 0.9])
    claims["end"] = starts + pd.to_timedelta(np.where(claims.setting == "inpatient", 3, 0), "D")
    places = [f"ICD9_DGNS_CD_{place}" for place in (1, 2, 10)]
    claims[places] = random.choice(["4280", "25000", "4019", "496", "V5869", ""], (900, 3), p=[0.02, *[0.196] * 5])
    files = {
        f"beneficiaries/{year}.csv": people.assign(BENE_DEATH_DT=people.died if year == 2010 else "")
        for year in (2008, 2009, 2010)
    }
    files = {name: table.drop(columns="died") for name, table in files.items()}
    days = {"inpatient": ("CLM_ADMSN_DT", "NCH_BENE_DSCHRG_DT"), "outpatient": ("CLM_FROM_DT", "CLM_THRU_DT")}
    for setting, (first, last) in days.items():
        files[f"{setting}/claims.csv"] = claims[claims.setting == setting].rename(columns={"start": first, "end": last})
    for name, table in files.items():
        (tmp_path / "claims" / name).parent.mkdir(parents=True, exist_ok=True)
        table.drop(columns="setting", errors="ignore").to_csv(
            tmp_path / "claims" / name, index=False, date_format="%Y%m%d"
        )

    people["sex"] = people.BENE_SEX_IDENT_CD.map({1: "M", 2: "F"})
    lines = claims.melt(["DESYNPUF_ID", "CLM_ID", "end"], places).query("value != ''")
    prepared = {
        "patients": named(people, Id="DESYNPUF_ID", BIRTHDATE="BENE_BIRTH_DT", DEATHDATE="died", GENDER="sex"),
        "encounters": named(
            claims, Id="CLM_ID", PATIENT="DESYNPUF_ID", START="start", STOP="end", ENCOUNTERCLASS="setting"
        ),
        "conditions": named(lines, PATIENT="DESYNPUF_ID", ENCOUNTER="CLM_ID", START="end", SYSTEM="icd9", CODE="value"),
    }
    rows = assert_same_table("medicare", tmp_path / "claims", prepared)
    assert set(rows.sex) == {"F", "M"} and set(rows.own_subgroup_age) == {"under 65", "65 to 79", "80 and over"}


def test_redcap(assert_same_table, tmp_path):
    random, start = np.random.default_rng(0), pd.Timestamp("2019-01-01")
    people = pd.DataFrame({"record_id": range(1, 61), "sex": random.integers(0, 2, 60), "enrolled": start})
    people["dob"] = start - pd.to_timedelta(random.integers(50 * 365, 85 * 365, 60), "D")
    people[["history___1", "history___2"]] = random.integers(0, 2, (60, 2))
    ends = pd.DataFrame(
        {"record_id": people.record_id, "end": start + pd.to_timedelta(random.integers(460, 800, 60), "D")}
    )
    ends = ends.assign(death_date=ends.end.where(random.random(60) < 0.4), last_contact=ends.end)
    visits = pd.DataFrame({"record_id": np.repeat(people.record_id, 3), "redcap_repeat_instance": [1, 2, 3] * 60})
    visits["visit_date"] = start + pd.to_timedelta(
        visits.redcap_repeat_instance * 150 - random.integers(0, 100, 180), "D"
    )
    visits.loc[visits.redcap_repeat_instance == 3, "visit_date"] = ends.end - pd.Timedelta(days=5)
    visits["lvef"] = np.where(random.random(180) < 0.8, random.integers(20, 60, 180), np.nan)
    visits["sbp"] = random.integers(95, 170, 180)
    forms = [
        people.assign(redcap_event_name="baseline_arm_1"),
        visits.assign(redcap_event_name="follow_up_arm_1", redcap_repeat_instrument="visit"),
        ends.drop(columns="end").assign(redcap_event_name="close_out_arm_1"),
    ]
    export = tmp_path / "Registry_DATA_2022-01-05_0930.csv"
    pd.concat(forms).convert_dtypes().sort_values("record_id", kind="stable").to_csv(export, index=False)

    people = people.merge(ends).assign(gender=people.sex.map({0: "F", 1: "M"}))
    ticked = people.rename(columns={"history___1": "E11.9", "history___2": "I10"}).melt(
        ["record_id", "enrolled"], ["E11.9", "I10"]
    )
    readings = (
        visits.rename(columns={"lvef": "LVEF", "sbp": "8480-6"})
        .melt(["record_id", "visit_date"], ["LVEF", "8480-6"])
        .dropna()
    )
    readings["unit"] = readings.variable.map({"LVEF": "%", "8480-6": "mm[Hg]"})
    person = {"Id": "record_id", "BIRTHDATE": "dob", "DEATHDATE": "death_date", "GENDER": "gender"}
    prepared = {
        "patients": named(people, **person, FOLLOW_UP_START="enrolled", FOLLOW_UP_END="end"),
        "conditions": named(
            ticked.query("value == 1"), PATIENT="record_id", START="enrolled", SYSTEM="icd10", CODE="variable"
        ),
        "encounters": named(visits, PATIENT="record_id", START="visit_date", ENCOUNTERCLASS="outpatient"),
        "observations": named(
            readings, PATIENT="record_id", DATE="visit_date", CODE="variable", VALUE="value", UNITS="unit"
        ),
    }
    rows = assert_same_table("redcap", export, prepared)
    latest = visits.reset_index(drop=True).groupby("record_id").lvef.ffill()
    assert len(rows) == (latest <= 40).sum()


def test_one_wide_row_for_each_admission(assert_same_table, tmp_path):
    wide = admissions()
    wide.to_csv(tmp_path / "2018 to 2021.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    first = wide.drop_duplicates("mrn")
    born = [day - pd.DateOffset(months=12 * age + 6) for day, age in zip(first.admitted, first.age, strict=True)]
    visits = [
        named(wide, PATIENT="mrn", START="admitted", STOP="discharged", ENCOUNTERCLASS="inpatient"),
        named(
            wide[wide.via_emergency == "yes"],
            PATIENT="mrn",
            START="admitted",
            STOP="admitted",
            ENCOUNTERCLASS="emergency",
        ),
    ]
    diagnoses = wide.melt(["mrn", "discharged"], ["dx1", "dx2", "dx3"]).dropna()
    labs = wide.rename(columns={"creatinine": "2160-0", "sodium": "2951-2"}).melt(
        ["mrn", "discharged"], ["2160-0", "2951-2"]
    )
    labs["unit"] = labs.variable.map({"2160-0": "mg/dL", "2951-2": "mmol/L"})
    prepared = {
        "patients": named(first.assign(born=born), Id="mrn", GENDER="sex", BIRTHDATE="born", DEATHDATE="died_on"),
        "encounters": pd.concat(visits),
        "conditions": named(diagnoses, PATIENT="mrn", START="discharged", CODE="value"),
        "observations": named(labs, PATIENT="mrn", DATE="discharged", CODE="variable", VALUE="value", UNITS="unit"),
    }
    assert_same_table("admissions", tmp_path / "2018 to 2021.csv", prepared)
    assert set(diagnoses.value) == set(CODES) - {""}
