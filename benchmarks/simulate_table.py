"""Feature tables with one row for each made-up patient, whose true risk within five years is known.

The worlds differ in what the risk depends on. Odd seeds give a label alone. Even seeds give a time to the outcome,
with a hazard that falls, and with patients who leave.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from heartline.processing.features.censoring import weights_of

WORLDS = ("few-strong", "many-weak", "bends", "age-only")
NOISE = "noise"
LABS, FLAGS, HORIZON = 12, 6, 1826


def _log_odds(world: str, age: np.ndarray, male: np.ndarray, labs: np.ndarray, flags: np.ndarray) -> np.ndarray:
    if world == NOISE:
        return np.zeros(len(age))
    by_world = {
        "few-strong": 0.7 * labs[0] - 0.5 * labs[1] + 0.3 * labs[2] + 0.8 * flags[0],
        "many-weak": np.resize([0.25, -0.2, 0.15], LABS) @ labs + np.resize([0.4, -0.3], FLAGS) @ flags,
        "bends": 0.3 * labs[0] ** 2 + 0.9 * (labs[1] > 0.5) + 0.8 * flags[0] * labs[2] + 0.3 * age * labs[3] - 0.6,
        "age-only": 0,
    }
    return 0.6 * age + 0.3 * male + by_world[world]


def cohort(world: str, patients: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and each row's true risk. About a quarter have the outcome."""
    random = np.random.default_rng([seed, patients])
    age, male = random.normal(size=patients), random.random(patients) < 0.5
    labs = 0.5 * random.normal(size=patients) + 0.75**0.5 * random.normal(size=(LABS, patients))  # they correlate
    flags = (random.random((FLAGS, patients)) < 0.25).astype(int)
    true, luck = expit(-1.4 + _log_odds(world, age, male, labs, flags)), random.random(patients)

    table = pd.DataFrame({"patient_id": range(patients), "label": (luck < true) * 1.0, "weight": 1.0})
    if seed % 2 == 0:
        onset = np.ceil(HORIZON * (np.log1p(-luck) / np.log1p(-true)) ** 1.5)
        stay = np.ceil(random.exponential(5 * HORIZON, patients))
        days, has_left = np.minimum(onset, stay).clip(max=HORIZON), stay < np.minimum(onset, HORIZON)
        table = table.assign(
            label=table["label"].mask(has_left),
            weight=weights_of(days, has_left, ["train"] * patients, np.full(patients, np.nan)),
            days=days,
            event=np.select([has_left, luck < true], ["left", "outcome"], "none"),
        )
    inputs = {"age": (65 + 11 * age).round(), "sex": np.where(male, "M", "F")}
    inputs |= {f"lab_{number}": np.exp(each / 3).round(3) for number, each in enumerate(labs)}
    inputs |= {f"has_{number}": each for number, each in enumerate(flags)}
    return table.assign(**inputs), true
