"""Small populations, and the same facts written in each format."""

import csv
import gzip
import json
import random
import re
from dataclasses import dataclass, field
from datetime import date, timedelta

import pandas as pd

FAILURE, HYPERTENSION, DIABETES, SMOKING = "88805009", "59621000", "44054006", "449868002"
PULSE, SYSTOLIC, DIASTOLIC, BMI, PLATELETS = "8867-4", "8480-6", "8462-4", "39156-5", "777-3"
UNITS = {PULSE: "/min", SYSTOLIC: "mm[Hg]", DIASTOLIC: "mm[Hg]", BMI: "kg/m2", PLATELETS: "10*3/uL", "8302-2": "cm"}

MEASURED = {
    "history_years": "10",
    "min_history_days": "0",
    "infer_follow_up": "false",
    "index": '{at = "measured_quarters"}',
    "inputs": "{all_codes = false}",
}


def on_measured_quarters(study=""):
    """The study's text, with the keys for the first release's rows wherever it has none of its own."""
    missing = {key: value for key, value in MEASURED.items() if not re.search(rf"^\s*\[?{key}\b", study, re.MULTILINE)}
    return "".join(f"{key} = {value}\n" for key, value in missing.items()) + study


@dataclass
class Records:
    patients: list = field(default_factory=list)
    conditions: list = field(default_factory=list)
    observations: list = field(default_factory=list)

    def patient(self, id, born="1960-05-15", died="", sex="F", **more):
        self.patients.append({"Id": id, "BIRTHDATE": born, "DEATHDATE": died, "GENDER": sex, **more})
        return self

    def condition(self, id, start, code=FAILURE, **more):
        self.conditions.append({"START": start, "PATIENT": id, "CODE": code, **more})
        return self

    def reading(self, id, when, value=70, code=PULSE, unit=None):
        unit = UNITS.get(code, "") if unit is None else unit
        self.observations.append({"DATE": when, "PATIENT": id, "CODE": code, "VALUE": value, "UNITS": unit})
        return self

    def followed(self, id, **more):
        """A patient whom the default study gives a row on each 31 March from 2015 on."""
        self.patient(id, **more)
        return self.reading(id, "2014-03-01", 170, "8302-2").reading(id, "2021-12-31", 170, "8302-2")

    def tables(self):
        return {"patients": self.patients, "conditions": self.conditions, "observations": self.observations}


def ending(end="2021-12-31"):
    """Records that end on a day, with one bystander who always leaves a row."""
    records = Records().patient("bystander").condition("bystander", "2000-01-01", "444814009")
    return records.reading("bystander", "2014-02-01").reading("bystander", end)


def population(size=40, seed=0):
    """Patients with visits from 2010 to 2021, some of whom fall ill or die."""
    chance, records = random.Random(seed), Records()

    def day(first, last):
        return date(first, 1, 1) + timedelta(chance.randrange(365 * (last - first + 1)))

    for number in range(size):
        id, died = str(1000 + number), day(2015, 2021) if number % 7 == 3 else None
        race, ethnicity = chance.choice(["white", "black", "asian"]), chance.choice(["hispanic", "nonhispanic"])
        records.patient(id, str(day(1930, 2000)), str(died or ""), chance.choice("MF"), RACE=race, ETHNICITY=ethnicity)
        for code in (FAILURE, HYPERTENSION, DIABETES, SMOKING, "444814009"):
            if chance.random() < 0.35 and (start := day(2008, 2020)) < (died or date.max):
                records.condition(id, str(start), code)
        for visit in sorted(day(2010, 2021) for _ in range(10)):
            when = f"{visit}T{chance.randrange(24):02}:15:00Z"
            for code, low in {SYSTOLIC: 100, DIASTOLIC: 60, PULSE: 50, BMI: 18, PLATELETS: 200, "8302-2": 150}.items():
                if visit < (died or date.max) and (code in (SYSTOLIC, DIASTOLIC) or chance.random() < 0.6):
                    records.reading(id, when, low + chance.randrange(400) / 10, code)
    return records


def read_synthea(folder):
    def rows(table):
        with gzip.open(folder / f"{table}.csv.gz", "rt", encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    return Records(rows("patients"), rows("conditions"), rows("observations"))


def write_csv(rows, file, encoding="utf-8", **dialect):
    with file.open("w", newline="", encoding=encoding) as stream:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        writer = csv.DictWriter(stream, columns, **{"lineterminator": "\n"} | dialect)
        writer.writeheader()
        writer.writerows(rows)


def write_synthea(records, folder, **dialect):
    for table, rows in records.tables().items():
        write_csv(rows, folder / f"{table}.csv", **dialect)
    return folder


def write_parquet(records, folder):
    for table, rows in records.tables().items():
        frame = pd.DataFrame(rows)
        for column in {"BIRTHDATE", "DEATHDATE", "START", "DATE"} & set(frame):
            frame[column] = pd.to_datetime(frame[column])
        if table == "conditions":
            frame["CODE"] = frame["CODE"].astype(float)
        frame.to_parquet(folder / f"{table}.parquet", row_group_size=100)
    return folder


def write_parts(records, folder):
    for table, rows in records.tables().items():
        parts = folder / table.upper()
        parts.mkdir()
        (parts / "_SUCCESS").touch()
        write_csv(rows[::2], parts / "part-0.CSV")
        pd.DataFrame(rows[1::2]).to_csv(parts / "part-1.csv.gz", sep="\t")
    return folder


def omop_tables(records):
    codes = {row["CODE"]: "SNOMED" for row in records.conditions} | {
        row["CODE"]: "LOINC" for row in records.observations
    }
    codes |= dict.fromkeys(UNITS.values(), "UCUM")
    ids = {code: 5000 + number for number, code in enumerate(codes)}
    demographics = {"M": 8507, "F": 8532, "white": 8527, "black": 8516, "asian": 8515, "hispanic": 38003563}
    demographics["nonhispanic"] = 38003564
    return {
        "concept": [{"concept_id": ids[c], "vocabulary_id": system, "concept_code": c} for c, system in codes.items()],
        "person": [
            {"person_id": row["Id"], "gender_concept_id": demographics[row["GENDER"]]}
            | dict(
                zip(
                    ("year_of_birth", "month_of_birth", "day_of_birth"),
                    map(int, row["BIRTHDATE"].split("-")),
                    strict=True,
                )
            )
            | {"race_concept_id": demographics.get(row.get("RACE"), 0), "race_source_value": row.get("RACE")}
            | {"ethnicity_concept_id": demographics.get(row.get("ETHNICITY"), 0)}
            for row in records.patients
        ],
        "death": [
            {"person_id": row["Id"], "death_date": row["DEATHDATE"]} for row in records.patients if row["DEATHDATE"]
        ],
        "condition_occurrence": [
            {
                "person_id": row["PATIENT"],
                "condition_concept_id": ids[row["CODE"]],
                "condition_start_date": row["START"],
            }
            for row in records.conditions
            if row["CODE"] != SMOKING
        ],
        "observation": [
            {"person_id": row["PATIENT"], "observation_concept_id": ids[row["CODE"]], "observation_date": row["START"]}
            for row in records.conditions
            if row["CODE"] == SMOKING
        ],
        "measurement": [
            {"person_id": row["PATIENT"], "measurement_concept_id": ids[row["CODE"]], "value_as_number": row["VALUE"]}
            | {"measurement_date": row["DATE"][:10], "measurement_datetime": row["DATE"][:19].replace("T", " ")}
            | {"unit_concept_id": ids[row["UNITS"]]}
            for row in records.observations
        ],
    }


def write_tables(tables, folder):
    for table, rows in tables.items():
        if rows:
            write_csv(rows, folder / f"{table.upper()}.csv")
    return folder


def write_omop(records, folder):
    return write_tables(omop_tables(records), folder)


def write_omop_parquet(records, folder):
    for table, rows in omop_tables(records).items():
        pd.DataFrame(rows).to_parquet(folder / f"{table}.parquet")
    return folder


def concept(code, system=None):
    system = system or ("http://loinc.org" if "-" in code else "http://snomed.info/sct")
    return {"coding": [{"system": "https://example.org/codes", "code": "local"}, {"system": system, "code": code}]}


def fhir_resources(records, reference="Patient/{}"):
    """Each patient's resources, with the two blood pressures of a visit as components of one."""
    categories = {"white": "2106-3", "black": "2054-5", "asian": "2028-9", "native": "1002-5", "hawaiian": "2076-8"}
    categories |= {"other": "2131-1", "hispanic": "2135-2", "nonhispanic": "2186-5"}
    resources, panels = {}, {}
    for row in records.patients:
        patient = {"resourceType": "Patient", "id": row["Id"], "birthDate": row["BIRTHDATE"]}
        patient["gender"] = {"M": "male", "F": "female"}[row["GENDER"]]
        patient["extension"] = [
            {
                "url": f"http://hl7.org/fhir/us/core/StructureDefinition/us-core-{column.lower()}",
                "extension": [{"url": "ombCategory", "valueCoding": {"code": categories[row[column]]}}],
            }
            for column in ("RACE", "ETHNICITY")
            if row.get(column)
        ]
        if row["DEATHDATE"]:
            patient["deceasedDateTime"] = row["DEATHDATE"] + "T23:30:00-05:00"
        if row.get("MARITAL"):
            patient["maritalStatus"] = {"coding": [{"code": row["MARITAL"]}]}
        resources[row["Id"]] = [patient]

    def add(row, kind, **fields):
        resource = {"resourceType": kind, "subject": {"reference": reference.format(row["PATIENT"])}, **fields}
        resources[row["PATIENT"]].append(resource)
        return resource

    for row in records.conditions:
        add(row, "Condition", code=concept(row["CODE"]), onsetDateTime=row["START"], recordedDate="2021-06-01")
    for row in records.observations:
        part = {"code": concept(row["CODE"]), "valueQuantity": {"value": float(row["VALUE"]), "code": row["UNITS"]}}
        visit = row["PATIENT"], row["DATE"]
        if row["CODE"] not in (SYSTOLIC, DIASTOLIC):
            add(row, "Observation", effectiveDateTime=row["DATE"], **part)
        elif visit in panels:
            panels[visit]["component"].append(part)
        else:
            panels[visit] = add(
                row, "Observation", effectiveDateTime=row["DATE"], code=concept("85354-9"), component=[part]
            )
    return resources


def write_bundles(records, folder):
    for id, resources in fhir_resources(records, "urn:uuid:full-{}").items():
        entries = [{"resource": resource} for resource in resources]
        entries[0]["fullUrl"] = f"urn:uuid:full-{id}"
        (folder / f"{id}.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries[::-1]}))
    return folder


def write_resources(resources, folder):
    for kind in {resource["resourceType"] for resource in resources}:
        lines = [json.dumps(resource) + "\n" for resource in resources if resource["resourceType"] == kind]
        (folder / f"{kind}.ndjson").write_text("".join(lines))
    return folder


def write_ndjson(records, folder):
    (folder / "Manifest.json").write_text('{"transactionTime": "2022-01-01T00:00:00Z", "output": []}')
    return write_resources([each for resources in fhir_resources(records).values() for each in resources], folder)


def write_messy(folder):
    """A population with one of each kind of fault, saved by a German spreadsheet."""
    records = population(120, seed=4)
    records.reading("1000", "2015-03-02", "see note").reading("1001", "2015-03-02", 900).reading("9", "2015-03-02")
    records.reading("1002", "2015-03-02", 16, SYSTOLIC, "kPa").reading("1002", "2015-03-03", 80, unit="furlongs")
    records.reading("1003", "2021-12-30").reading("1004", "1901-01-01").reading("1005", "2015-03-02", unit="")
    records.condition("1006", "soon", DIABETES).patient("1200", born="unknown")
    records.observations += [dict(row) for row in records.observations[:5]]
    for row in records.observations:
        day = date.fromisoformat(row["DATE"][:10])
        row.update(DATE=f"{day:%d.%m.%Y} {row['DATE'][11:16]}", VALUE=str(row["VALUE"]).replace(".", ","), NOTE="Größe")
    random.Random(1).shuffle(records.observations)
    write_synthea(records, folder, delimiter=";", lineterminator="\r\n", encoding="cp1252")
    file = folder / "observations.csv"
    lines = file.read_bytes().splitlines(keepends=True)
    lines[700:700] = [b"\r\n", b"02.03.2015;1007;8867-4\r\n", b'02.03.2015;1008;8302-2;170;cm;"two\r\nlines"\r\n']
    file.write_bytes(b"Export\r\n\r\n" + b"".join(lines))
    return folder
