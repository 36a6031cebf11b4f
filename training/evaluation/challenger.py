"""A new model, the challenger, against the approved one, on the rows that came after the approved one's data ended.

Neither has seen those rows: the challenger's risks are from the folds that left each patient out. Differences have
intervals from a paired bootstrap, in which both are measured on each resample, so the chance that they share cancels.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, alarms_among, findings_in, found
from heartline.common.ranking import Resamples
from heartline.processing.columns import KEYS, OUTCOMES, TWIN_GROUP, has_outcome, head_count
from heartline.processing.study import Study, migrated
from heartline.training.approved import Approved, read_approved
from heartline.training.estimators.fitting import MIN_PATIENTS_PER_CLASS
from heartline.training.estimators.hazards import HazardModel
from heartline.training.evaluation.performance import (
    FOLD,
    estimates,
    is_measurable,
    numbered,
    predictions_of,
    strata_of,
)
from heartline.training.metrics.bootstrap import Measure
from heartline.training.recalibrate import recalibrate
from heartline.training.report.verdict import standing
from heartline.training.rows import Rows, days_of, read_quality
from heartline.training.schemes import Fold
from heartline.training.testing_horizon import horizon_so_far, labelled_at, last_known_day

_PLACE = "place"  # of the same row in the approved model's table


def against_approved(
    features: Path, rows: Rows, folds: Sequence[Fold], fitted: Sequence[HazardModel], study: Study
) -> tuple[dict[str, Any] | None, list[Finding]]:
    """evaluation.json's `against_approved`, and its findings. `fitted` has each fold's model."""
    approved = read_approved(features)
    if not isinstance(approved, Approved):
        return None, [approved] if approved else []
    try:
        return _compared(approved, rows, folds, fitted, study, read_quality(features).get("data_end"))
    except InputError as error:  # a fault of the old model's must not cost the new one its evaluation
        return None, [found(rules.NOT_COMPARED, version=approved.version, reason=str(error))]


def _compared(
    approved: Approved,
    rows: Rows,
    folds: Sequence[Fold],
    fitted: Sequence[HazardModel],
    study: Study,
    data_end: str | None,
) -> tuple[dict[str, Any] | None, list[Finding]]:
    is_tested = np.any([fold.test for fold in folds], axis=0)
    ours, theirs = (_later(table, approved) for table in (rows.table, approved.rows.table))
    shared = _with_places(ours, theirs)
    _check_same_outcome(shared, theirs, approved, study)
    findings = list(_on_the_rows(approved, len(ours) - len(shared), len(theirs) - len(shared)))
    if shared.empty:
        return None, findings
    if not data_end and "days" in shared:
        # A table does not say when it was exported, but it was not before its latest follow-up ended.
        data_end = str((days_of(shared["index_date"]) + shared["days"].to_numpy("timedelta64[D]")).max())
        findings.append(found(rules.TABLE_END_INFERRED, day=data_end))
    paired, days = _labelled_so_far(shared[is_tested[shared.index]], approved, study, data_end)
    if not is_measurable(paired, MIN_PATIENTS_PER_CLASS):
        too_early = found(
            rules.TOO_EARLY_TO_COMPARE, version=approved.version, day=approved.data_end, fewest=MIN_PATIENTS_PER_CLASS
        )
        return None, [*findings, too_early]

    until, parts = days / study.days_in_horizon if days else 1, []
    for number, (fold, challenger) in enumerate(zip(folds, fitted, strict=True)):
        part = paired[fold.test[paired.index]]
        as_new, as_approved = rows.take(part.index.to_numpy()), approved.rows.take(part[_PLACE])
        # As `heartline recalibrate` would, but like the challenger without the patients that it is tested on.
        is_other = ~approved.rows.table["patient_id"].isin(rows.table["patient_id"][fold.test])
        moved = recalibrate(approved.model, approved.rows.take(is_other), approved.quality.get("deaths") or 0)
        risks = {
            "risk": _risk(challenger, as_new, until),
            "approved": _risk(approved.model.parts["blend"], as_approved, until),
            "recalibrated": _risk(moved.parts["blend"], as_approved, until),
        }
        parts.append(part.assign(**risks, **{FOLD: number}))
    predicted = numbered(pd.concat(parts))
    rivals = [differences(predicted, "risk", rival) for rival in ("approved", "recalibrated")]
    owns = [_own_metrics(predicted, column) for column in ("risk", "approved", "recalibrated")]
    lead, lead_over_moved, new, old, moved_old = estimates([*rivals, *owns], predicted, study.seed)
    comparison = {
        "version": approved.version,
        "model_digest": approved.model.digest,
        "data_end": str(approved.data_end),
        "first_index_date": str(days_of(paired["index_date"]).min()),
        "last_index_date": str(days_of(paired["index_date"]).max()),
        "days_so_far": days,
        "evaluated": head_count(paired),
        "verdict": standing(lead),
        **lead,
        **new,
        **{f"approved_{name}": metric for name, metric in old.items()},
        "recalibrated": {"verdict": standing(lead_over_moved), **lead_over_moved, **moved_old},
        "recalibrating_would_do": standing(lead_over_moved) not in ("better", "mixed"),
    }
    return comparison, findings


def differences(rows: pd.DataFrame, column: str, other: str) -> Measure:
    """The AUROC and the Brier score of the risks in `column`, less those of the `other` risks."""
    ours, theirs = _own_metrics(rows, column), _own_metrics(rows, other)

    def measure(resamples: Resamples) -> dict[str, np.ndarray]:
        own, rival = ours(resamples), theirs(resamples)
        return {f"{name}_difference": own[name] - rival[name] for name in ("auc", "brier")}

    return measure


def _own_metrics(rows: pd.DataFrame, column: str) -> Measure:
    predictions, strata = predictions_of(rows, column), strata_of(rows, column)

    def measure(resamples: Resamples) -> dict[str, np.ndarray]:
        accuracy = predictions.accuracy(resamples)
        return {"auc": strata.auc(resamples), **{name: accuracy[name] for name in ("brier", "observed_expected")}}

    return measure


def _labelled_so_far(
    table: pd.DataFrame, approved: Approved, study: Study, data_end: str | None
) -> tuple[pd.DataFrame, int | None]:
    """The rows that have a label, and the days that it is for, if those are fewer than the horizon's."""
    days = None
    has_times = "days" in table and len(approved.model.record.predictor.outcome.levels) > 1
    if data_end and has_times and table["label"].isna().any():
        last = last_known_day(data_end, study)
        # The labels and weights are made afresh, since the table's own are for all the years together.
        whole = int(study.days_in_horizon)
        days, _ = horizon_so_far(labelled_at(table, whole, last), last, study, MIN_PATIENTS_PER_CLASS)
        table = labelled_at(table, days or whole, last)
    kept = [name for name in (*KEYS, TWIN_GROUP, _PLACE, "label", "weight") if name in table]
    return table.loc[table["label"].notna(), kept], days


def _later(table: pd.DataFrame, approved: Approved) -> pd.DataFrame:
    """The keys and outcomes of the rows that came after the approved model's data."""
    kept = [name for name in (*KEYS, TWIN_GROUP, *OUTCOMES, "split", "age") if name in table]
    return table.loc[days_of(table["index_date"]) > np.datetime64(approved.data_end), kept]


def _check_same_outcome(shared: pd.DataFrame, theirs: pd.DataFrame, approved: Approved, study: Study) -> None:
    """A model would lose on labels that it was never meant to predict. Codes that change no label do no harm."""
    own = migrated(approved.model.study)
    is_changed = (own.outcome, own.table) != (study.outcome, study.table)
    if is_changed and (has_outcome(shared) != has_outcome(theirs.loc[shared[_PLACE]])).any():
        raise InputError("Its study gives some of these rows another outcome, so it answers another question.")


def _with_places(table: pd.DataFrame, approved: pd.DataFrame) -> pd.DataFrame:
    """Those of the rows that the approved model's study makes too."""
    keys = [key for key in KEYS if key in table and key in approved]
    places = approved[keys].assign(**{_PLACE: approved.index}).drop_duplicates(keys, keep=False)
    return table.join(places.set_index(keys), on=keys, how="inner")


def _risk(model: HazardModel, rows: Rows, until: float) -> np.ndarray:
    return model.risk_at(model.margin(rows), rows, until=until) if len(rows) else np.empty(0)


def _on_the_rows(approved: Approved, only_new: int, only_approved: int) -> Iterator[Finding]:
    if only_new or only_approved:
        counts = {"only_new": only_new or None, "only_approved": only_approved or None}
        yield found(rules.ROWS_NOT_COMPARED, version=approved.version, **counts)
    if alarms := alarms_among(findings_in(approved.quality)):
        yield found(rules.APPROVED_MODELS_ALARM, version=approved.version, ids=[each.id for each in alarms])
