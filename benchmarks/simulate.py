"""Records whose true risk is known, kept in the ways that hospitals keep them.

    python benchmarks/simulate.py SCENARIO OUT [SEED]

Heart failure and death are competing Gompertz hazards, so `true_risk` is exact. Time is in years from 1 January 2012,
and the records run for ten years. OUT gets Synthea-style tables in `records/`, and `truth.csv`. Every patient is made
up.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

AGEING, YEARS, FIRST_DAY = 0.07, 10 - 1 / 365.25, np.datetime64("2012-01-01")
CONDITIONS = {
    "I10": (0.35, 0.3),
    "E11.9": (0.2, 0.6),
    "I25.10": (0.1, 0.7),
    "F17.210": (0.15, 0.4),
    "I48.91": (0.05, 0.8),
}  # share, effect


@dataclass(frozen=True)
class World:
    seed: int = 1
    patients: int = 8000
    incidence: float = 0.008  # a year, at age 65
    ages: tuple[int, int] = (40, 85)
    effect: float = 1  # of all risk factors but age and sex
    bends: bool = False  # a U-shape and two interactions
    hidden_illness: float = 0  # raises both the risk and the number of visits
    visits_before_diagnosis: float = 0  # extra ones, in the year before
    leaving: float = 0  # a year
    diabetics_leaving: float = 1  # times as often
    follow_up: str | None = None  # "exact", or "last record" as in OMOP periods that were made from visits
    first_year: float = 0
    old_disease: float = 0  # 60% join late, and this share had heart failure before, coded at some later visit
    diagnoses_until: float = 10
    late_diagnoses: float = 0  # the share of the last year's that have not yet arrived, most of them the latest
    trend: float = 0  # yearly change in incidence
    marital_filled_at_admission: bool = False
    shift_years: float = 0  # each patient's dates move by up to this much, either way
    medicines: int = 0  # codes in medications.csv, of which three raise the risk


SCENARIOS = {
    "control": World(),
    "leavers": World(leaving=0.15),
    "leavers-by-diabetes": World(leaving=0.2, diabetics_leaving=0.25, follow_up="exact"),
    "period-to-last-record": World(follow_up="last record", ages=(60, 90)),
    "sick-visit-more": World(hidden_illness=0.7),
    "visits-before-diagnosis": World(visits_before_diagnosis=3),
    "diagnoses-stop-early": World(diagnoses_until=7),
    "late-diagnoses": World(late_diagnoses=0.4),
    "falling-incidence": World(trend=-0.04),
    "shifted-dates": World(shift_years=40),
    "old-disease": World(old_disease=0.04),
    "marital": World(marital_filled_at_admission=True),
    "few-outcomes": World(patients=3000, incidence=0.004),
    "age-and-sex-only": World(patients=3000, incidence=0.005, effect=0),
    "six-years": World(patients=3000, first_year=4),
    "bends": World(bends=True),
    "medicines": World(medicines=2000),
}


def years_in(days: pd.Series) -> np.ndarray:
    """The time at the end of each unshifted day."""
    return ((pd.to_datetime(days) - pd.Timestamp(FIRST_DAY)).dt.days.to_numpy() + 1) / 365.25


def true_risk(truth: pd.DataFrame, time: np.ndarray) -> np.ndarray:
    """The chance of heart failure in five years from `time`, for rows of `truth.csv` alive and free of it then."""
    steps = np.asarray(time)[:, None] + (np.arange(50) + 0.5) / 10
    failing = truth[["failure_rate"]].to_numpy() * np.exp((AGEING + truth[["trend"]].to_numpy()) * steps) / 10
    either = failing + truth[["death_rate"]].to_numpy() * np.exp(AGEING * steps) / 10
    return (failing / either * -np.expm1(-either) * np.exp(either - either.cumsum(axis=1))).sum(axis=1)


def simulate(world: World, out: Path) -> pd.DataFrame:
    """Write the records, and give the truth."""
    n, random = world.patients, np.random.default_rng(world.seed)
    ids = np.array([f"s{world.seed}p{i}" for i in range(n)])
    shift = random.uniform(-1, 1, n) * world.shift_years

    def day(time: np.ndarray, who: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (FIRST_DAY + np.floor((time + shift[who]) * 365.25).astype("timedelta64[D]")).astype(str)

    def first_time(rate: np.ndarray, growth: float) -> np.ndarray:
        return np.log1p(growth * random.exponential(size=n) / rate) / growth

    # Who they are, and what happens to them.
    age, male = random.uniform(*world.ages, n), random.random(n) < 0.5
    systolic, bmi, hidden = random.normal(130, 15, n), random.normal(28, 4.5, n).clip(16), random.normal(size=n)
    has = {code: random.random(n) < share for code, (share, _) in CONDITIONS.items()}
    factors = (
        0.02 * (systolic - 130)
        + (bmi - 28) / 15
        + sum(effect * (has[code] - share) for code, (share, effect) in CONDITIONS.items())
    )
    if world.bends:
        factors += (
            0.25 * ((systolic - 130) / 15) ** 2 - 0.25 + (has["E11.9"] & (bmi > 30)) - has["I25.10"] * (age - 62) / 13
        )
    medicines = random.choice(np.arange(100_000, 999_999), world.medicines, replace=False).astype(str)
    takes = random.random((n, 3)) < (0.1 if world.medicines else 0)
    base, illness = (
        AGEING * (age - 65) + 0.3 * (male - 0.5),
        world.hidden_illness * hidden - world.hidden_illness**2 / 2,
    )
    failure_rate = world.incidence * np.exp(base + world.effect * factors + illness + 1.2 * takes.sum(axis=1))
    death_rate = 0.015 * np.exp(base + world.effect * factors / 2)
    onset, death = first_time(failure_rate, AGEING + world.trend), first_time(death_rate, AGEING)
    onset[onset > death] = np.inf
    death = np.minimum(death, onset + random.exponential(8, n))
    onset[random.random(n) < world.old_disease * np.exp(0.05 * (age - 65) + 0.7 * factors)] = -1

    # When they are seen.
    start = np.where(random.random(n) < (0.6 if world.old_disease else 0), random.uniform(0, 8, n), world.first_year)
    leaving = np.maximum(world.leaving * np.where(has["E11.9"], world.diabetics_leaving, 1), 1e-9)
    leaves = start + random.exponential(size=n) / leaving
    stop = np.minimum(np.minimum(death, leaves), YEARS)
    who = np.repeat(np.arange(n), random.poisson(np.exp(illness) * np.maximum(stop - start, 0)))
    when = start[who] + random.random(len(who)) * (stop - start)[who]
    extra = np.repeat(np.arange(n), random.poisson(world.visits_before_diagnosis, n) * np.isfinite(onset))
    who, when = np.r_[who, extra], np.r_[when, onset[extra] - random.random(len(extra))]
    seen = (when >= start[who]) & (when < stop[who])
    who, when, visits = who[seen], when[seen], seen.sum()

    # What is written down. Diastolic pressure, pulse and platelets are noise.
    readings = [
        ("8480-6", "mm[Hg]", 1, systolic[who] + random.normal(0, 6, visits)),
        ("8462-4", "mm[Hg]", 1, random.normal(80, 8, visits)),
        ("39156-5", "kg/m2", 0.7, bmi[who] + random.normal(0, 0.7, visits)),
        ("8867-4", "/min", 0.9, random.normal(75, 10, visits)),
        ("777-3", "10*3/uL", 0.25, random.normal(260, 50, visits).clip(30)),
    ]
    tables = {
        "observations": pd.concat(
            pd.DataFrame(
                {"DATE": day(when, who), "PATIENT": ids[who], "CODE": code, "VALUE": values.round(1), "UNITS": unit}
            )[random.random(visits) < share]
            for code, unit, share, values in readings
        )
    }
    coded = np.where((onset >= start) & (onset < stop), onset, np.inf)
    noticed = (onset < start)[who] & (random.random(visits) < 0.5)
    np.minimum.at(coded, who[noticed], when[noticed])
    failed = np.flatnonzero(coded < world.diagnoses_until)
    again = (when > coded[who]) & (when < world.diagnoses_until)
    diagnoses = [(np.full(has[code].sum(), -1.6), np.flatnonzero(has[code]), code) for code in CONDITIONS]
    diagnoses += [(coded[failed], failed, "I50.9"), (when[again], who[again], "I50.9")]
    tables["conditions"] = pd.concat(
        pd.DataFrame({"START": day(t, w), "PATIENT": ids[w], "CODE": code}) for t, w, code in diagnoses
    )
    if world.late_diagnoses:
        found = tables["conditions"]
        not_arrived = 2 * world.late_diagnoses * (years_in(found["START"]) - (YEARS - 1))
        tables["conditions"] = found[random.random(len(found)) >= not_arrived]
    if world.medicines:
        visit, which = np.nonzero(takes[who])
        other = np.repeat(np.arange(visits), 3)
        commonness = 1 / np.arange(1, world.medicines - 2)
        which = np.r_[which, 3 + random.choice(world.medicines - 3, len(other), p=commonness / commonness.sum())]
        visit = np.r_[visit, other]
        tables["medications"] = pd.DataFrame(
            {"START": day(when[visit], who[visit]), "STOP": "", "PATIENT": ids[who[visit]], "CODE": medicines[which]}
        )

    marital = np.where(random.random(n) < 0.7, "M", "S")
    if world.marital_filled_at_admission:
        marital[(random.random(n) < 0.5) & ~(np.isfinite(coded) & (random.random(n) < 0.8))] = ""
    tables["patients"] = pd.DataFrame(
        {
            "Id": ids,
            "BIRTHDATE": day(-age),
            "DEATHDATE": np.where(death <= stop, day(death.clip(0, 50)), ""),
            "GENDER": np.where(male, "M", "F"),
            "MARITAL": marital,
        }
    )
    if world.follow_up:
        end = np.maximum(stop, start)
        if world.follow_up == "last record":
            end = np.where(np.isfinite(coded), coded, start)
            np.maximum.at(end, who, when)
        tables["patients"] = tables["patients"].assign(FOLLOW_UP_START=day(start), FOLLOW_UP_END=day(end))

    (out / "records").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        present = table["Id" if name == "patients" else "PATIENT"].isin(ids[death > start])
        table[present].to_csv(out / "records" / f"{name}.csv", index=False)
    truth = pd.DataFrame(
        {
            "failure_rate": failure_rate,
            "death_rate": death_rate,
            "trend": world.trend,
            "onset": onset,
            "death": death,
            "leaves": leaves,
        },
        index=pd.Index(ids, name="patient_id"),
    )
    truth.to_csv(out / "truth.csv")
    return truth


if __name__ == "__main__":
    scenario, folder, *seed = sys.argv[1:]
    simulate(replace(SCENARIOS[scenario], seed=int(seed[0]) if seed else 1), Path(folder))
