"""A made-up hospital's export, with one wide row for each admission."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"
CODES = ["I50.9", "E11.9", "J44.9", "N18.3", "I10", "C34.1", "K21.9", ""]


def recipe(name):
    return tomllib.loads((RECIPES / f"{name}.toml").read_text())


def admissions(patients=60, seed=0):
    random, rows = np.random.default_rng(seed), []
    for number in range(patients):
        age, sex, creatinine = random.integers(45, 90), random.choice(["F", "M"]), random.lognormal(0, 0.4)
        day = first = pd.Timestamp("2018-01-01") + pd.Timedelta(days=random.integers(1400))
        own, died = [], None
        while day.year < 2022 and not died:
            end = day + pd.Timedelta(days=random.integers(1, 12))
            own.append(
                {"mrn": f"M{number}", "name": f"Quillfeather {number}", "age": age + (day - first).days // 365}
                | {"sex": sex, "admitted": day, "discharged": end, "via_emergency": random.choice(["yes", "no"])}
                | {f"dx{place}": random.choice(CODES) or None for place in (1, 2, 3)}
                | {"creatinine": round(creatinine * random.lognormal(0, 0.1), 2), "sodium": random.integers(128, 146)}
            )
            day = end + pd.Timedelta(days=1 + round(random.exponential(250 / creatinine**4)))
            died = end + pd.Timedelta(days=random.integers(1, 40)) if random.random() < 0.06 else None
        rows += [row | {"died_on": died} for row in own]
    table = pd.DataFrame(rows)
    return table.assign(died_on=pd.to_datetime(table.died_on))
