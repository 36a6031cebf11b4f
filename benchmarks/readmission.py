"""Train on the made-up hospital of `simulate_stays.py`, and set the risks beside the true ones.

Example: python -m benchmarks.readmission --seeds 10 --patients 6000 stays practice
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import heartline
from benchmarks.simulate_stays import CONTACTS, ever_of, hospital, true_risk

HORIZONS = (30, 90, 365)
THIRDS = ("First third", "Second third", "Last third")


def study_of(horizon: int, **keys: Any) -> dict[str, Any]:
    question = {"min_history_days": 0, "index": {"at": "discharges"}, "outcome": {"event": "admission"}}
    return {"horizon_days": horizon} | question | keys


def measure(contacts: str, horizon: int, seed: int, patients: int, model: str) -> dict[str, float]:
    """The mean risk over the true one: at each discharge, and on the last day's list by thirds of the horizon."""
    tables, truth = hospital(patients, seed, contacts)
    rows = heartline.features(tables, study=study_of(horizon, training={"model": model}), quiet=True)
    fitted = heartline.fit(rows)
    found = {"At discharge": fitted.predict(rows).mean() / true_risk(ever_of(rows, truth), horizon).mean()}
    listed = fitted.score(tables, quiet=True)
    since = horizon - listed.days_left.to_numpy()
    true = true_risk(ever_of(listed, truth), horizon, since)
    for number, title in enumerate(THIRDS):
        part = 3 * since // horizon == number
        found[title] = listed.risk[part].mean() / true[part].mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contacts", nargs="*", default=CONTACTS, metavar="CONTACTS", help=", ".join(CONTACTS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--patients", type=int, default=6000)
    parser.add_argument("--horizons", type=int, nargs="+", default=HORIZONS)
    parser.add_argument("--model", choices=["xgboost", "linear"], default="xgboost")
    given = parser.parse_args()
    if unknown := set(given.contacts) - set(CONTACTS):
        parser.error(f"no contacts {min(unknown)}. Choose from {', '.join(CONTACTS)}.")

    print("| Contacts | Days | At discharge |", " | ".join(THIRDS), "|\n|---" + "|--:" * 5 + "|")
    for contacts, horizon in product(given.contacts, given.horizons):
        seeds = range(1, given.seeds + 1)
        found = pd.DataFrame([measure(contacts, horizon, seed, given.patients, given.model) for seed in seeds])
        cells = [f"{np.mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" for _, ratios in found.items()]
        print(f"| `{contacts}` | {horizon} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
