"""Race Heartline against a good practitioner's own model, on the same rows and folds.

    python -m benchmarks.race NAME=FOLDER ...

A FOLDER holds the records, or else `records/` and a `study.toml`, as `simulate_hospital.py` writes them.
"""

import sys
import tempfile
from pathlib import Path

import heartline
from benchmarks.practitioner import race

HEADINGS = ["Records", "Heartline", "Its linear model", "Its XGBoost", "Observed/expected", "Flagged"]
HEADINGS += ["Spline ridge", "XGBoost", "Their average"]


def figures(folder: Path) -> list[str]:
    study = folder / "study.toml" if (folder / "study.toml").exists() else None
    records = folder / "records" if study else folder
    with tempfile.TemporaryDirectory() as results:
        run = heartline.run(records, study=study, out=results, quiet=True)
        theirs = race(records, Path(results))
    ours, tested = run.metrics, run.review().predictions
    flagged = tested["flagged"] @ tested["weight"] / tested["weight"].sum()
    return [
        *(f"{ours[name]:.3f}" for name in ("auc", "logistic_auc", "xgboost_auc")),
        f"{ours['observed_expected']:.2f}",
        f"{flagged:.0%}",
        *(f"{theirs[name]:.3f}" for name in ("ridge", "xgboost", "average")),
    ]


def main() -> None:
    print("|", " | ".join(HEADINGS), "|\n|---" + "|--:" * (len(HEADINGS) - 1) + "|")
    for name, _, folder in (argument.partition("=") for argument in sys.argv[1:]):
        print(f"| {name} |", " | ".join(figures(Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main()
