"""Race Heartline against plain XGBoost on three public tables, as published, on the same rows and folds.

    python -m benchmarks.tables DATA

DATA is a folder with diabetes-130/table.csv.gz, support/table.csv and flchain/table.csv.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

import heartline
from heartline.training.evaluation.performance import numbered, strata_of

TIME_TO_EVENT = {"days": "time", "event": "event"}
STUDIES = {
    "diabetes-130/table.csv.gz": {
        "accept": ["leak:discharge_disposition_id"],
        "table": {"label": "readmitted", "positive": "<30", "negative": ["NO", ">30"], "patient": "patient_nbr"},
    },
    "support/table.csv": {"horizon_days": 180, "table": TIME_TO_EVENT},
    "flchain/table.csv": {"table": TIME_TO_EVENT},
}
NO_INPUTS = ["encounter_id", "patient_nbr", "pid", "race", "readmitted", "time", "event"]
SETTINGS = {"n_estimators": 400, "max_depth": 4, "learning_rate": 0.03, "subsample": 0.8, "colsample_bytree": 0.8}


def plain_xgboost(file: Path, rows: pd.DataFrame, tested: pd.DataFrame) -> np.ndarray:
    """A risk for each tested row, from the raw table with its categories one-hot encoded."""
    table = pd.read_csv(file, low_memory=False).drop(columns=NO_INPUTS, errors="ignore")
    table = table.astype({name: str for name in table if name.endswith("_id")})  # categories, such as a discharge's
    inputs = pd.get_dummies(table).to_numpy(np.float32)
    risk, folds = np.zeros(len(tested)), tested.get("fold", pd.Series(0, tested.index))
    for fold in folds.unique():
        test = tested[folds == fold]
        learn = rows[rows["label"].notna() & ~rows["patient_id"].isin(test["patient_id"])]
        model = XGBClassifier(**SETTINGS)
        model.fit(inputs[learn["table_row"].to_numpy() - 1], learn["label"], sample_weight=learn["weight"])
        risk[folds == fold] = model.predict_proba(inputs[test["table_row"].to_numpy() - 1])[:, 1]
    return risk


def main(data: Path) -> None:
    print("| Table | Rows | Heartline's AUROC | XGBoost's |\n|---|--:|--:|--:|")
    for name, study in STUDIES.items():
        with tempfile.TemporaryDirectory() as results:
            run = heartline.run(data / name, study=study, out=results, quiet=True)
            rows, tested = (pd.read_parquet(Path(results, f"{each}.parquet")) for each in ("features", "predictions"))
        risk = plain_xgboost(data / name, rows, tested)
        theirs = strata_of(numbered(tested.assign(risk=risk))).auc()
        print(f"| {name} | {len(rows):,} | {run.metrics['auc']:.3f} | {theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
