"""Who the patients are and what became of them: the report's Table 1 and its cumulative incidence."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from heartline.common.disclosure import common_values, rounded
from heartline.common.small_counts import MIN_PATIENTS, blurred
from heartline.processing.columns import SUBGROUPS, has_outcome, input_columns, never_recorded
from heartline.processing.study import Study
from heartline.training.estimators.encoding import listed_inputs
from heartline.training.rows import days_of

MOST_INPUTS, MOST_CATEGORIES = 25, 8
CURVE_POINTS = 20
FEWEST_FOR_QUARTILES = 4 * MIN_PATIENTS  # so that ten patients lie beyond each quartile


def describe_population(table: pd.DataFrame, study: Study, labels_from_file: bool) -> dict[str, Any]:
    """Each patient counts once, as they were on their first index date. Counts are rounded to the nearest ten."""
    patient = pd.factorize(table["patient_id"])[0]
    day = days_of(table["index_date"]).astype(int) if "index_date" in table else np.zeros(len(table), int)
    order = np.lexsort((day, patient))
    table, patient, day = table.iloc[order], patient[order], day[order]
    first = table[np.diff(patient, prepend=-1) != 0]
    is_case = np.bincount(patient, has_outcome(table)) > 0
    groups = {"everyone": np.ones(len(first), bool), "with_outcome": is_case, "without_outcome": ~is_case}
    patients = _line("Patients", "count", groups, np.ones(len(first)))
    # "Smoking: 0%" would read as if nobody smoked, where the records only never say.
    recorded = first.drop(columns=list(never_recorded(table)))
    traits = [_line(title, kind, groups, values) for title, kind, values in _traits(recorded, study)]
    if labels_from_file or "days" not in table:  # a label tells nothing of time
        return {"table": [patients, *traits], "cumulative_incidence": {}}

    # Person-years: a patient's rows overlap, so each row counts only from where the earlier ones ended.
    ends = pd.Series(day + table["days"].to_numpy(int)).groupby(patient).cummax()
    starts = np.maximum(day, ends.groupby(patient).shift(fill_value=day.min()))
    years = np.bincount(patient, (ends - starts).clip(lower=0)) / 365.25
    event = study.outcome.event
    has_died = np.bincount(patient, table["event"] == ("outcome" if event == "death" else "death")) > 0
    unit, per_year = ("Years", 1) if table["days"].max() > 365 else ("Days", 365.25)
    follow_up = [
        _line("Person-years followed", "total", groups, years),
        _line(f"{unit} followed", "quartiles", groups, years * per_year),
        _line("Died without the outcome" if event == "diagnosis" else "Died in that time", "share", groups, has_died),
    ]
    return {
        "table": [patients, *follow_up, *traits],
        "cumulative_incidence": cumulative_incidence(first["days"].to_numpy(int), first["event"].to_numpy(object)),
    }


def _traits(first: pd.DataFrame, study: Study) -> Iterator[tuple[str, str, np.ndarray]]:
    """Table 1's lines on the inputs and subgroups: each one's title, kind and values."""
    measurements = study.measurements
    repeats = {f"{name}_last" for name in measurements} - set(measurements)
    shown = [name for name in input_columns(first.columns) if name not in repeats][:MOST_INPUTS]
    sources = listed_inputs(first[["patient_id", *shown]], np.ones(len(first)))
    for source in sources:
        title = source.name.removeprefix("has_").replace("_", " ")
        title = title.upper() if title in measurements and len(title) <= 3 else title.capitalize()
        if source.categories is not None:
            yield from _categories(title, first[source.name])
        elif np.isnan(values := source.values(first)).all():
            continue
        elif set(np.unique(values)) <= {0, 1}:
            yield title, "share", values
        else:
            unit = measurements[source.name].unit if source.name in measurements else None
            yield f"{title} ({unit})" if unit else title, "quartiles", values
            if np.isnan(values).any():
                yield f"{title}: not measured", "share", np.isnan(values)
    for name in SUBGROUPS:
        if name in first:
            yield from _categories(name.capitalize(), first[name])


def _categories(title: str, column: pd.Series) -> Iterator[tuple[str, str, np.ndarray]]:
    for name in common_values(column, np.arange(len(column)))[:MOST_CATEGORIES]:
        yield f"{title}: {name}", "share", (column.astype("string") == name).to_numpy(bool, na_value=False)


def _line(title: str, kind: str, groups: dict[str, np.ndarray], values: np.ndarray) -> dict[str, Any]:
    def cell(part: np.ndarray) -> Any:
        if kind == "quartiles":
            known = part[~np.isnan(part)]
            if len(known) < FEWEST_FOR_QUARTILES:
                return None
            return [rounded(each) for each in np.quantile(known, [0.25, 0.5, 0.75])]
        return blurred(round(part.sum())) if len(part) >= MIN_PATIENTS else None

    return {"title": title, "kind": kind, **{name: cell(values[member]) for name, member in groups.items()}}


def cumulative_incidence(days: np.ndarray, event: np.ndarray) -> dict[str, dict[str, list[float]]]:
    """The Aalen-Johansen (1978) estimate for the outcome and for death, at days that are ten events or more apart."""
    at_risk = np.bincount(days)[::-1].cumsum()[::-1]
    counts = {cause: np.bincount(days, event == cause) for cause in ("outcome", "death")}
    event_free = np.r_[1, np.cumprod(1 - sum(counts.values()) / at_risk)[:-1]]
    curves = {}
    for cause, events in counts.items():
        so_far, shown_days, events_shown = events.cumsum(), [], 0
        for day in np.linspace(0, days.max(), CURVE_POINTS + 1)[1:].astype(int):
            new, remaining = so_far[day] - events_shown, so_far[-1] - so_far[day]
            if new >= MIN_PATIENTS and (day == days.max() or remaining >= MIN_PATIENTS):
                shown_days.append(int(day))
                events_shown = so_far[day]
        if shown_days:
            share = (event_free * events / at_risk).cumsum()[shown_days]
            curves[cause] = {"days": [0, *shown_days], "share": [0, *share.round(4).tolist()]}
    return curves
