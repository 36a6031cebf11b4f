"""A made-up table of stays, as a data team would have it."""

import numpy as np
import pandas as pd

LABEL = {"label": "readmitted", "positive": "<30", "negative": ("NO", ">30"), "patient": "mrn"}
TIMED = {"days": "days", "event": "died", "patient": "mrn"}


def stays(rows=900, seed=0):
    random = np.random.default_rng(seed)
    age, creatinine = random.integers(30, 90, rows), random.lognormal(0, 0.4, rows).round(2)
    diagnosis = random.choice(["428.0", "I50.9", "250.00", "V45.81", "?"], rows)
    hazard = np.exp(0.03 * (age - 60) + 2 * np.log(creatinine) + 1.2 * np.isin(diagnosis, ["428.0", "I50.9"]))
    event, leaving = random.exponential(900 / hazard), random.exponential(1500, rows)
    patient = random.integers(0, 2 * rows, rows)
    return pd.DataFrame(
        {
            "stay_id": np.arange(rows) + 5000,
            "mrn": [f"M{each}" for each in patient],
            "patient_name": [f"Quillfeather {each}" for each in patient],
            "admitted": pd.Timestamp("2015-01-01") + pd.to_timedelta(random.integers(0, 2000, rows), "D"),
            "hospital": np.array(["North", "South", "East"])[patient % 3],
            "Age": age,
            "gender": random.choice(["Female", "Male"], rows),
            "race": random.choice(["Caucasian", "AfricanAmerican", "?"], rows),
            "weight": random.normal(80, 12, rows).round(1),
            "creatinine": creatinine,
            "insulin": random.choice(["No", "Steady"], rows, p=[0.97, 0.03]),
            "smoker": random.choice(["yes", "no"], rows),
            "admission_type_id": random.integers(1, 4, rows),
            "dx1": diagnosis,
            "dx2": random.choice(["401.9", "38.9", ""], rows),
            "summary": [f"Seen by Quillfeather on day {number}" for number in range(rows)],
            "readmitted": np.where(event < 200, "<30", random.choice(["NO", ">30"], rows)),
            "days": np.minimum(event, leaving).round(),
            "died": (event <= leaving).astype(int),
        }
    )


def labelled(rows=900, seed=0):
    return stays(rows, seed).drop(columns=["days", "died"])


def timed(rows=900, seed=0):
    return stays(rows, seed).drop(columns="readmitted")
