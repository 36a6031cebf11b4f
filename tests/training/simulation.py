"""Patients whose risk follows a known formula, as records or straight as a feature table."""

from datetime import date

import numpy as np
import pandas as pd

from heartline.processing.features.censoring import weights_of

START = pd.Timestamp("2015-03-31")  # the first index date; everyone is free of the outcome on it
END = pd.Timestamp("2021-12-31")
# A search for tests that need any model.
QUICK = {"max_depth": 2, "min_child_weight": 2, "learning_rate": 0.15, "max_trees": 60}


def population(size, seed):
    """Each patient's hazard is constant, so `true_risk` holds for five years from any index date."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "patient_id": [f"patient-{seed}-{number:05d}" for number in range(size)],
            "age": random.integers(30, 85, size),
            "sex": random.choice(["F", "M"], size),
            "marital": random.choice(["M", "S", None], size),
            "race": random.choice(["white", "black", "asian"], size, p=[0.6, 0.39, 0.01]),
            "ethnicity": random.choice(["hispanic", "nonhispanic"], size),
            "systolic": random.normal(130, 18, size).clip(80, 220).round(),
            "bmi": random.normal(28, 5, size).clip(15, 60).round(1),
            "has_diabetes": (random.random(size) < 0.2).astype(int),
            "kidney": random.random(size) < 0.15,  # which no study lists
        }
    )
    log_hazard = (
        -4.5
        + 0.04 * (people.age - 57)
        + 0.025 * (people.systolic - 130)
        + 0.08 * np.maximum(people.bmi - 30, 0)
        + 0.8 * people.has_diabetes
        + 1.0 * people.kidney
        + 0.3 * (people.sex == "M")
    )
    return people.assign(
        true_risk=1 - np.exp(-5 * np.exp(log_hazard)), years_to_outcome=random.exponential(np.exp(-log_hazard))
    )


def feature_table(size, seed=0):
    """One row for each patient, with a third of the BMI readings missing."""
    people = population(size, seed)
    days = np.ceil(people.years_to_outcome * 365.25)
    rows = people.assign(
        index_date=date(2015, 3, 31),
        split=np.where(np.arange(size) % 4 == 0, "test", "train"),
        label=(days <= 1827).astype(int),
        weight=1.0,
        days=days.clip(upper=1827),
        event=np.where(days <= 1827, "outcome", "none"),
        kidney=people.kidney.astype(int),
        bmi=people.bmi.where(np.arange(size) % 3 > 0),
    )
    first = ["patient_id", "index_date", "split", "label", "weight", "days", "event"]
    return rows[first + [name for name in people.columns[1:] if name not in ("true_risk", "years_to_outcome")]]


def leaving(rows, rate, seed=0):
    """The rows as they would be if each patient left at their own yearly `rate`."""
    stay = np.ceil(np.random.default_rng(seed).exponential(size=len(rows)) / rate * 365.25)
    left = stay < rows.days
    return rows.assign(
        days=rows.days.where(~left, stay),
        event=rows.event.where(~left, "left"),
        label=rows.label.where(~left),
        weight=weights_of(np.where(left, stay, rows.days), left.to_numpy(), rows.split, rows.age.to_numpy()),
    )


def write_records(people, folder):
    """Synthea's three tables, with a visit each February and one on the last day."""
    onset = START + pd.to_timedelta(np.ceil(people.years_to_outcome.clip(upper=50) * 365.25), "D")

    patients = pd.DataFrame(
        {
            "Id": people.patient_id,
            "BIRTHDATE": [f"{2015 - age}-01-15" for age in people.age],
            "DEATHDATE": None,
            "GENDER": people.sex,
            "MARITAL": people.marital,
            "RACE": people.race,
            "ETHNICITY": people.ethnicity,
        }
    )
    ids = people[["patient_id"]].rename(columns={"patient_id": "PATIENT"})
    conditions = [
        ids.assign(START=onset, CODE="88805009")[onset <= END],
        ids.assign(START=pd.Timestamp("2010-06-01"), CODE="44054006")[people.has_diabetes == 1],
        ids.assign(START=pd.Timestamp("2015-02-10"), CODE="709044004", DESCRIPTION="Kidney disease")[people.kidney],
    ]
    readings = [
        ids.assign(DATE=day, CODE=code, VALUE=people[name], UNITS=unit)
        for day in (*(pd.Timestamp(year, 2, 10) for year in range(2015, 2022)), END)
        for name, code, unit in (("systolic", "8480-6", "mm[Hg]"), ("bmi", "39156-5", "kg/m2"))
    ]
    folder.mkdir(parents=True)
    patients.to_csv(folder / "patients.csv", index=False)
    pd.concat(conditions).to_csv(folder / "conditions.csv", index=False)
    pd.concat(readings).to_csv(folder / "observations.csv", index=False)
    return folder
