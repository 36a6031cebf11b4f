"""Alarms: faults in an export that make a model's risks, or its list of patients, wrong.

This file compares the inputs' values with those in training, and `feed_checks` follows the records over time. Patients
who are merely different from the training ones raise no alarm. That is drift, which gets a note.
"""

from collections.abc import Iterator

import numpy as np

from heartline.processing.records.arrivals import (
    EVERYTHING,
)
from heartline.processing.step import ScoringRows
from heartline.processing.study import Study
from heartline.training.estimators.encoding import numbers
from heartline.training.input_names import Subjects, code_of, summary_of
from heartline.training.model import RiskModel, needed_inputs
from heartline.training.monitoring import watched_code_inputs
from heartline.training.rows import Rows
from heartline.training.scoring.change_points import (
    LEAST_FACTOR,
)
from heartline.training.scoring.feed_checks import FEWEST_EXPECTED, SURELY_A_UNIT, VANISHED, Alarm, FeedChecks

_IN_THE_TESTS_UNIT = ("last", "mean", "min", "max", "first")  # unlike a count, these summaries change with the unit


def watched_inputs(model: RiskModel, study: Study) -> dict[str, str]:
    """The inputs whose feeds matter to a model, each with its title. A measurement comes before its code."""
    needed = {name.removesuffix("_last") for name in needed_inputs(model)}
    subject = Subjects(model.study)
    needed |= {subject(f"{term.code}:count", from_code=True) for term in model.record.vocabulary}
    needed |= {f"has_{name}" for name in (*study.population.require, *study.population.exclude)}
    listed = {name: name for name in study.measurements} | {f"has_{name}": name for name in study.conditions}
    codes = {code_of(name): model.title(name, with_summary=False) for name in watched_code_inputs(model)}
    return {name: title for name, title in listed.items() if name in needed} | codes


def find_alarms(model: RiskModel, study: Study, found: ScoringRows, rows: Rows) -> list[Alarm]:
    """The faults in an export, one for each feed.

    Args:
        model: The model that scores it.
        study: The model's study.
        found: What `scoring_rows` made of the export, watching the model's `watched_inputs`.
        rows: Those rows, with their inputs from codes.
    """
    alarms = list(_changed_units(model, rows))
    if found.arrivals and EVERYTHING in found.arrivals.feeds:
        watched = watched_inputs(model, study)
        alarms = [*FeedChecks(model, study, found, found.arrivals, watched).alarms(), *alarms]
    elif study.table:
        alarms += _emptied_columns(model, rows)
    first: dict[str, Alarm] = {}
    for alarm in alarms:
        first.setdefault(alarm.feed, alarm)
    return list(first.values())


def _changed_units(model: RiskModel, rows: Rows) -> Iterator[Alarm]:
    """Inputs whose values lie several times above or below those in training, and hardly overlap with them."""
    needed = set(needed_inputs(model)) - {"age"}
    names = [each.name for each in model.record.inputs if each.categories is None and each.name in needed]
    names += [name for name in watched_code_inputs(model) if summary_of(name).partition("_")[0] in _IN_THE_TESTS_UNIT]
    table = rows.with_codes(name for name in names if model.is_from_code(name))
    for name in names:
        if name not in model.record.distributions or name not in table:
            continue
        deciles, values = model.record.distributions[name][0].edges, numbers(table[name])
        values = values[~np.isnan(values)]
        if len(deciles) < 3 or deciles[0] <= 0 or len(values) < FEWEST_EXPECTED:
            continue
        low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
        factor = middle / np.median(deciles)
        if factor <= 0:
            continue
        times = max(factor, 1 / factor)
        is_apart = low > deciles[-1] or high < deciles[0]
        if (times >= LEAST_FACTOR and is_apart) or (times >= SURELY_A_UNIT and not deciles[0] < middle < deciles[-1]):
            feed = code_of(name) if model.is_from_code(name) else name.removesuffix("_last")
            title = model.title(name, with_summary=False).removesuffix("_last")
            words = f"The values of {title} are about {factor:.2g} times those in training. Check their unit."
            yield Alarm(feed, None, words)


def _emptied_columns(model: RiskModel, rows: Rows) -> Iterator[Alarm]:
    """A table has no feeds to follow over time, but one of its columns can still go blank."""
    needed = needed_inputs(model)
    for source in model.record.inputs:
        if source.name in needed and (in_training := model.record.distributions.get(source.name)):
            expected = (1 - in_training[0].shares[-1]) * len(rows)
            known = np.count_nonzero(~np.isnan(source.values(rows.table)))
            if expected >= FEWEST_EXPECTED and known <= VANISHED * expected:
                words = f"{known:,} rows have a usable {source.name}, though by training about {expected:,.0f} would."
                yield Alarm(source.name, None, f"{words} Check the column, and how its values are spelt.")
