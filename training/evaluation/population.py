"""Who the patients are and what became of them: the report's Table 1 and its cumulative incidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from heartline.common.disclosure import common_values, rounded
from heartline.common.small_counts import MIN_PATIENTS, blurred
from heartline.processing.columns import SUBGROUPS, has_outcome, input_columns, never_recorded
from heartline.processing.study import Study
from heartline.processing.table.profile import TableProfile
from heartline.training.estimators.encoding import listed_inputs
from heartline.training.input_names import AGE_AND_SEX, code_of, summary_of
from heartline.training.model import RiskModel
from heartline.training.rows import Rows, days_of

MOST_INPUTS, MOST_CATEGORIES = 14, 8
CURVE_POINTS = 20
FEWEST_FOR_QUARTILES = 4 * MIN_PATIENTS  # so that ten patients lie beyond each quartile


def describe_population(
    rows: Rows, study: Study, quality: dict[str, Any], model: RiskModel | None = None, leading: Sequence[str] = ()
) -> dict[str, Any]:
    """Each patient counts once, as they were on their first index date. Counts are rounded to the nearest ten.

    The inputs that are shown are age, sex and the `leading` ones of a `model`, or without one the first few.
    """
    table, titles = _shown_inputs(rows, study, quality, model, leading)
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
    traits = [_line(title, kind, groups, values) for title, kind, values in _traits(recorded, titles)]
    if quality.get("labels_from_file") or "days" not in table:  # a label tells nothing of time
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
    ]
    if "death" not in study.outcome.or_events:  # there, `event` does not tell a death from the outcome's other events
        title = "Died without the outcome" if event == "diagnosis" else "Died in that time"
        follow_up.append(_line(title, "share", groups, has_died))
    return {
        "table": [patients, *follow_up, *traits],
        "cumulative_incidence": cumulative_incidence(first["days"].to_numpy(int), first["event"].to_numpy(object)),
    }


def _shown_inputs(
    rows: Rows, study: Study, quality: dict[str, Any], model: RiskModel | None, leading: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table with a column for each input that Table 1 shows, and their titles."""
    table, measurements = rows.table, study.measurements
    own_names = {"age": "Age", "sex": "Sex"}
    if study.table and quality.get("profile"):
        own_names |= {each.input: each.name for each in TableProfile.stored(quality["profile"]).columns if each.input}
    titles: dict[str, str] = {}
    for name in [*AGE_AND_SEX, *(leading if model else input_columns(table.columns))]:
        if model and model.is_from_code(name):
            if code_of(name) in map(code_of, titles):  # one summary of a code is enough
                continue
            values, title = model.as_shown(rows.with_codes([name]), name), model.title(name)
            if summary_of(name).startswith(("count", "days_since")):  # how many have it says more than when
                has_it = rows.with_codes([ever := f"{code_of(name)}:days_since"])[ever].notna()
                values, title = has_it.astype(float), model.title(name, with_summary=False)
            table = table.assign(**{name: values})
        elif (measurement := name.removesuffix("_last")) in measurements:
            title = f"{measurement} ({measurements[measurement].unit})"
        else:
            title = own_names.get(name, name if study.table else name.removeprefix("has_"))
        if name in table and title not in titles.values():
            titles[name] = title
        if len(titles) == MOST_INPUTS:
            break
    return table, titles


def _traits(first: pd.DataFrame, titles: dict[str, str]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Table 1's lines on the inputs and subgroups: each one's title, kind and values."""
    sources = {each.name: each for each in listed_inputs(first.filter(["patient_id", *titles]), np.ones(len(first)))}
    for source, title in ((sources[name], title) for name, title in titles.items() if name in sources):
        if source.categories is not None:
            yield from _categories(title, first[source.name])
        elif np.isnan(values := source.values(first)).all():
            continue
        elif set(np.unique(values)) <= {0, 1}:
            yield title, "share", values
        else:
            yield title, "quartiles", values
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
