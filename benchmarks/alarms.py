"""Whether alarms find broken feeds, and how often sound records raise one.

    python benchmarks/alarms.py SHARED faults | cohorts | sound [EXPORTS [FIRST_SEED]]

SHARED is the folder of reference data, with the made-up clinic in faults/feeds and the hospital simulator in bench/.
`faults` breaks the clinic's export in many ways. `cohorts` scores each cohort's own records. `sound` scores exports of
the three simulators, of many sizes and populations, each with a model that was trained on another seed. Some have a
new site, a holiday closure, or a change that training saw. Models are kept in the folder that MODELS names, if set.
"""

import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from simulate import SCENARIOS, simulate

from heartline.common.errors import InputError
from heartline.common.findings import alarms_among
from heartline.processing.step import process
from heartline.processing.study import load_study, stored_study
from heartline.training.model import RiskModel, load_model
from heartline.training.scoring.score import rows_to_score
from heartline.training.train import train

Tables = dict[str, pd.DataFrame]
COHORTS = ("nafld", "nhanes", "physionet-2012", "diabetes-130", "support", "flchain", "mimic-demo-meds", "sample")
STUDIES = {
    "nhanes": {"horizon_years": 10, "min_history_days": 0},
    "mimic-demo-meds": Path(__file__).parents[1] / "examples/studies/readmission.toml",
}
# The scenarios whose feeds are sound. The model of "control" scores them all.
SOUND_WORLDS = (
    "control",
    "leavers",
    "leavers-by-diabetes",
    "period-to-last-record",
    "sick-visit-more",
    "visits-before-diagnosis",
    "falling-incidence",
    "old-disease",
    "six-years",
    "shifted-dates",
)
SIZES = (150, 400, 1000, 2000, 4000)
AGES = ((40, 85), (40, 85), (30, 55), (70, 90))


def trained(name: str, records: Callable[[], Path], study: Path | dict | None = None) -> RiskModel:
    folder = MODELS / name
    if not (folder / "model").exists():
        data, settings = records(), load_study(study)
        for message in process(data, folder / "features", settings, for_training=False)["alarms"]:
            print(f"{name}, in training: {message}")
        train(folder / "features", folder / "model", settings)
    return load_model(folder / "model")


def alarms(model: RiskModel, records: Path, as_of: date | None = None) -> list[str]:
    study = stored_study(model.study)
    try:
        built, _ = rows_to_score(model, records, study, as_of)
    except InputError as error:  # which counts against a sound export just as an alarm does
        return [f"Refused: {error}"]
    return [each.message for each in alarms_among(built.findings)]


def written(tables: Tables) -> Path:
    folder = Path(tempfile.mkdtemp(dir=WORK))
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return folder


def other_faults(clinic: dict) -> dict[str, Callable[[Tables], Tables]]:
    without, rescaled, creatinine = clinic["without"], clinic["rescaled"], clinic["CREATININE"]

    def changed(name: str, column: str, rows: str, value: object) -> Callable[[Tables], Tables]:
        def fault(tables: Tables) -> Tables:
            table = tables[name]
            return tables | {name: table.assign(**{column: table[column].mask(table.eval(rows), value)})}

        return fault

    def site_stops(tables: Tables) -> Tables:
        people = tables["patients"].assign(SITE=np.resize(["north", "south", "east", "west"], len(tables["patients"])))
        north, readings = people["Id"][people["SITE"] == "north"], tables["observations"]
        lost = readings["PATIENT"].isin(north) & (readings["DATE"] >= "2021-07")
        return tables | {"patients": people, "observations": readings[~lost]}

    def run_out(tables: Tables) -> Tables:
        found = tables["conditions"]
        age = (pd.Timestamp("2021-12-29") - pd.to_datetime(found["START"])).dt.days
        return tables | {"conditions": found[np.random.default_rng(0).exponential(90, len(found)) < age]}

    return {
        "medicines-stop": without("medications", "START >= '2021-09'"),
        "no-medicines": lambda tables: {name: table for name, table in tables.items() if name != "medications"},
        "visits-stop": without("encounters", "START >= '2021-06'"),
        "labs-stop-two-weeks-ago": without("observations", "DATE >= '2021-12-15'"),
        "labs-pause": without("observations", "DATE >= '2021-05' and DATE < '2021-08'"),
        "half-the-labs-go": without("observations", "DATE >= '2021-07' and PATIENT.str[-1] < '5'"),
        "diagnoses-run-out": run_out,
        "one-site-stops": site_stops,
        "one-medicine-stops": without("medications", "CODE == '312440' and START >= '2021-07'"),
        "diabetes-recoded": changed("conditions", "CODE", "CODE == 'E11.9' and START >= '2021-06'", "DM2"),
        "outcome-stops": without("conditions", "CODE == 'I50.9' and START >= '2021-09'"),
        "no-creatinine": without("observations", f"CODE == '{creatinine}'"),
        "values-go-blank": changed("observations", "VALUE", "CODE == '4548-4' and DATE >= '2021-08'", None),
        "unknown-unit": changed("observations", "UNITS", "CODE == '4548-4' and DATE >= '2021-08'", "furlongs"),
        "no-deaths": changed("patients", "DEATHDATE", "DEATHDATE != ''", ""),
        "deaths-half-a-year-late": changed("patients", "DEATHDATE", "DEATHDATE >= '2021-07'", ""),
        "hba1c-in-mmol": rescaled("4548-4", "2021-09", 7),
        "creatinine-shrinks": rescaled(creatinine, "2021-10", 1 / 88.4),
        "creatinine-doubles": rescaled(creatinine, "2020-03", 2.2),
        "always-doubled": rescaled(creatinine, "2012", 2.2),
        "systolic-in-kpa": rescaled("8480-6", "2021-10", 1 / 7.5),
    }


def site_faults(sites: dict) -> dict[str, Callable[[Tables], Tables]]:
    cut, without, changes = sites["cut"], sites["south_without"], sites["south_changes"]

    def scaled(code: str, since: str, factor: float) -> Callable[[Tables], Tables]:
        return changes(code, since, VALUE=lambda rows: rows.VALUE * factor)

    def only(name: str, is_kept: Callable[[pd.DataFrame], pd.Series]) -> Callable[[Tables], Tables]:
        return lambda tables: tables | {name: tables[name][is_kept(tables[name])]}

    def number(rows: pd.DataFrame) -> pd.Series:
        return rows["PATIENT"].str.partition("p")[2].astype(int)

    def in_an_order_of_its_own(tables: Tables) -> Tables:
        events = {name: rows for name, rows in tables.items() if name != "patients"}
        events = {name: rows.iloc[np.argsort(number(rows) * 7919 % 4001)] for name, rows in events.items()}
        return tables | events | {"conditions": events["conditions"].head(len(events["conditions"]) * 7 // 10)}

    def deaths_cut_off(tables: Tables) -> Tables:
        people = tables["patients"]
        return tables | {"patients": people.assign(DEATHDATE=people["DEATHDATE"].mask(people.index >= 2800, ""))}

    return {
        "diagnoses-cut-off": cut("conditions", 0.6),
        "diagnoses-cut-at-95%": cut("conditions", 0.95),
        "labs-cut-at-10%": cut("observations", 0.1),
        "labs-cut-at-97%": cut("observations", 0.97),
        "medicines-cut-off": cut("medications", 0.8),
        "visits-cut-off": cut("encounters", 0.5),
        "deaths-cut-off": deaths_cut_off,
        "diagnoses-cut-in-the-other-tables-order": in_an_order_of_its_own,
        "a-page-of-diagnoses-lost": only("conditions", lambda rows: ~number(rows).between(1000, 1400)),
        "scattered-patients-lose-labs": only("observations", lambda rows: number(rows) % 5 < 3),
        "older-diagnoses-lost": only("conditions", lambda rows: rows["START"] >= "2018"),
        "south-has-no-diagnoses": without("conditions"),
        "south-has-no-medicines": without("medications"),
        "south-has-no-outcomes": lambda tables: only(
            "conditions", lambda rows: (rows["CODE"] != "I50.9") | ~sites["in_south"](tables, "conditions")
        )(tables),
        "souths-diagnoses-stop": without("conditions", "2021-03"),
        "south-always-had-another-code": changes("4548-4", "2012", CODE=lambda rows: "LAB18"),
        "souths-hba1c-in-mmol": scaled("4548-4", "2021-09", 7.2),
        "souths-systolic-falls": scaled("8480-6", "2021-02", 0.75),
        "south-always-had-another-unit": scaled("2160-0", "2012", 0.6),
    }


def two_sites() -> dict:
    sys.path.insert(0, str(SHARED / "faults/feeds"))
    return runpy.run_path(str(SHARED / "faults/feeds/sites.py"))


def faults() -> None:
    clinic = runpy.run_path(str(SHARED / "faults/feeds/clinic.py"))
    model, tables = trained("clinic", lambda: written(clinic["clinic"]())), clinic["clinic"](seed=2)
    for name, fault in ({"sound": dict} | clinic["FAULTS"] | other_faults(clinic)).items():
        print(f"{name}:", *alarms(model, written(fault(tables))) or ["no alarm"], sep="\n    ", flush=True)
    sites = two_sites()
    model, tables = trained("sites", lambda: written(sites["two_sites"]())), sites["two_sites"](seed=2)
    for name, fault in ({"two sound sites": dict} | sites["FAULTS"] | site_faults(sites)).items():
        print(f"{name}:", *alarms(model, written(fault(tables))) or ["no alarm"], sep="\n    ", flush=True)


def cohorts() -> None:
    for name in COHORTS:
        folder = SHARED / "data" / name
        has_study = (folder / "study.toml").exists()
        records = folder / "records" if has_study else folder
        model = trained(name, records.absolute, folder / "study.toml" if has_study else STUDIES.get(name))
        print(f"{name}:", *alarms(model, records) or ["no alarm"], sep="\n    ", flush=True)


def sound_exports(first_seed: int) -> Iterator[tuple[str, RiskModel, Path, date | None]]:
    clinic = runpy.run_path(str(SHARED / "faults/feeds/clinic.py"))["clinic"]
    hospital = runpy.run_path(str(SHARED / "bench/simulate_hospital.py"))["simulate"]

    def simulated(write: Callable[[Path], object]) -> Path:
        folder = Path(tempfile.mkdtemp(dir=WORK))
        write(folder)
        return folder / "records"

    of_clinic = trained("clinic", lambda: written(clinic()))
    of_world = trained("control", lambda: simulated(lambda out: simulate(SCENARIOS["control"], out)))
    hospital(WORK / "hospital", 5000)
    of_hospital = trained("hospital", lambda: WORK / "hospital/records", WORK / "hospital/study.toml")
    sites = two_sites()
    of_sites = trained("sites", lambda: written(sites["two_sites"]()))
    # Changes in the training records, which are no news in a later export.
    seen = {name: sites["FAULTS"][name] for name in ("coding-halves", "south-has-no-labs", "south-changes-code")}
    after = {name: trained(name, partial(written, change(sites["two_sites"]()))) for name, change in seen.items()}
    for seed in range(first_seed, sys.maxsize):
        random = np.random.default_rng(seed)
        size = int(random.choice(SIZES))
        if seed % 7 == 4:
            yield f"new site {size}", of_sites, written(_with_a_new_site(sites["two_sites"](size, seed), random)), None
        elif seed % 7 == 5:
            tables = _with_a_holiday(sites["two_sites"](size, seed), random)
            yield f"holiday {size}", of_sites, written(_varied(tables, random)), None
        elif seed % 7 == 6:
            name = random.choice(list(seen))
            yield f"trained on {name} {size}", after[name], written(seen[name](sites["two_sites"](size, seed))), None
        elif seed % 7 == 0:
            yield f"clinic {size}", of_clinic, written(_varied(clinic(size, seed), random)), None
        elif seed % 7 == 1:
            as_of = date(2017, 12, 31) if random.random() < 0.5 else None  # its index date, or the records' end
            yield f"hospital {size} {as_of}", of_hospital, simulated(partial(hospital, patients=size, seed=seed)), as_of
        else:
            name = random.choice(SOUND_WORLDS)
            world = replace(SCENARIOS[name], patients=size, seed=seed, ages=AGES[random.integers(len(AGES))])
            yield f"{name} {size}", of_world, simulated(partial(simulate, world)), None


def _varied(tables: Tables, random: np.random.Generator) -> Tables:
    """The export as it stood on some earlier day, with fewer years of history, or with no record at weekends."""
    last = pd.Timestamp("2021-12-31") - pd.Timedelta(days=int(random.integers(0, 900)))
    first, has_weekends = last - pd.Timedelta(days=int(random.choice([500, 1100, 4000]))), random.random() < 0.5
    people = tables["patients"]
    kept = {"patients": people.assign(DEATHDATE=people["DEATHDATE"].mask(people["DEATHDATE"] > f"{last:%F}", ""))}
    for name in tables.keys() - {"patients"}:
        days = pd.to_datetime(tables[name]["DATE" if name == "observations" else "START"])
        kept[name] = tables[name][days.between(first, last) & (has_weekends | (days.dt.day_of_week < 5))]
    return kept


def _with_a_new_site(tables: Tables, random: np.random.Generator) -> Tables:
    """The last of the patients are of a site that joined lately, with all their history or only that since."""
    people = tables["patients"]
    is_new = people.index >= len(people) * random.uniform(0.6, 0.95)
    joined = f"{pd.Timestamp('2021-12-31') - pd.Timedelta(days=int(random.choice([60, 200, 700, 4000]))):%F}"
    people = people.assign(SITE=people["SITE"].mask(is_new, "east"))
    kept = {"patients": people[~(is_new & people["DEATHDATE"].between("1", joined))]}
    for name in tables.keys() - {"patients"}:
        rows = tables[name]
        kept[name] = rows[~rows["PATIENT"].isin(people["Id"][is_new]) | (rows.iloc[:, 0] >= joined)]
    return kept


def _with_a_holiday(tables: Tables, random: np.random.Generator) -> Tables:
    """One site or both close for one to three weeks, each year or only once."""
    first, days = int(random.choice([200, 215, 352])), int(random.choice([7, 14, 21]))
    people, is_yearly = tables["patients"], random.random() < 0.5
    affected = people["Id"][(people["SITE"] == "south") | (random.random() < 0.5)]
    kept = {"patients": people}
    for name in tables.keys() - {"patients"}:
        since = pd.to_datetime(tables[name].iloc[:, 0]) - pd.Timedelta(days=first)
        is_closed = (since.dt.day_of_year <= days) & (is_yearly | (since.dt.year == 2020))
        kept[name] = tables[name][~(is_closed & tables[name]["PATIENT"].isin(affected))]
    return kept


def sound(exports: int = 200, first_seed: int = 1000) -> None:
    raised = 0
    for name, model, records, as_of in islice(sound_exports(first_seed), exports):
        found = alarms(model, records, as_of)
        raised += bool(found)
        print(f"{name}:", *found or ["no alarm"], flush=True)
        shutil.rmtree(records)
    print(f"{raised} of {exports} sound exports raised an alarm")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        SHARED, WORK = Path(sys.argv[1]), Path(scratch)
        MODELS = Path(os.environ.get("MODELS", WORK))
        {"faults": faults, "cohorts": cohorts, "sound": sound}[sys.argv[2]](*map(int, sys.argv[3:]))
