"""The alarms that only a model can raise: inputs whose values are not those that it was trained on.

The build has followed the records over time already. Patients who are merely different from the training ones raise no
alarm. That is drift, which gets a caution.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from heartline.common import rules
from heartline.common.findings import Finding, found
from heartline.processing.jobs import ScoringRows
from heartline.processing.records.change_points import LEAST_FACTOR
from heartline.processing.records.shares import FEWEST_EXPECTED, VANISHED
from heartline.processing.records.unit_changes import SURELY_A_UNIT
from heartline.processing.study import Study
from heartline.training.estimators.encoding import numbers
from heartline.training.input_names import code_of, summary_of
from heartline.training.model import RiskModel, needed_inputs
from heartline.training.monitoring import watched_code_inputs
from heartline.training.rows import Rows

_IN_THE_TESTS_UNIT = ("last", "mean", "min", "max", "first")  # unlike a count, these summaries change with the unit


def watched_inputs(model: RiskModel, study: Study) -> dict[str, str]:
    """The inputs whose feeds matter to a model, each with its title. A measurement comes before its code."""
    needed = {name.removesuffix("_last") for name in needed_inputs(model)}
    needed |= {model.subjects(f"{term.code}:count", from_code=True) for term in model.record.vocabulary}
    needed |= {f"has_{name}" for name in (*study.population.require, *study.population.exclude)}
    listed = {name: name for name in study.measurements} | {f"has_{name}": name for name in study.conditions}
    codes = {code_of(name): model.title(name, with_summary=False) for name in watched_code_inputs(model)}
    return {name: title for name, title in listed.items() if name in needed} | codes


def on_inputs(model: RiskModel, built: ScoringRows, rows: Rows) -> Iterator[Finding]:
    """The alarms about the values in `rows`, which are those of `built` with their inputs from codes."""
    unit_rules = (rules.UNIT_CHANGES.name, rules.UNIT_APART.name, rules.VALUES_ABSURD.name)
    known = {each.data["feed"] for each in built.findings if each.rule in unit_rules and each.level == rules.ALARM}
    mixed = {each.data["feed"] for each in built.findings if each.rule == rules.UNIT_CHANGES.name}
    yield from (each for each in _changed_units(model, rows, mixed) if each.data["feed"] not in known)
    if not built.has_feeds:
        yield from _emptied_columns(model, rows)


def _changed_units(model: RiskModel, rows: Rows, mixed: Collection[str]) -> Iterator[Finding]:
    """Inputs whose values lie several times above or below those in training, and hardly overlap with them.

    The codes in `mixed` have a known change of scale in their history, so only their last values say anything.
    """
    needed = set(needed_inputs(model)) - {"age"}
    names = [each.name for each in model.record.inputs if each.categories is None and each.name in needed]
    for name in watched_code_inputs(model):
        if summary_of(name).partition("_")[0] in (("last",) if code_of(name) in mixed else _IN_THE_TESTS_UNIT):
            names.append(name)
    table = rows.with_codes(name for name in names if model.is_from_code(name))
    for name in names:
        if name not in model.record.distributions or name not in table:
            continue
        values = numbers(table[name])
        factors = [_factor_apart(values[~np.isnan(values)], each.edges) for each in model.record.distributions[name]]
        # The references are all the training rows and the latest, which differ if training accepted a change.
        if (factor := factors[0]) and 1 not in factors:
            feed = code_of(name) if model.is_from_code(name) else name.removesuffix("_last")
            title = model.title(name, with_summary=False).removesuffix("_last")
            yield found(rules.UNIT_DIFFERS, feed, feed=feed, input=title, factor=float(f"{factor:.3g}"))


def _factor_apart(values: np.ndarray, deciles: Sequence[float]) -> float | None:
    """The factor by which the values lie apart from a reference. 1 if they do not, and None if that cannot be told."""
    if len(deciles) < 3 or deciles[0] <= 0 or len(values) < FEWEST_EXPECTED:
        return None
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    factor = middle / np.median(deciles)
    if factor <= 0:
        return None
    times, is_apart = max(factor, 1 / factor), low > deciles[-1] or high < deciles[0]
    is_far = (times >= LEAST_FACTOR and is_apart) or (times >= SURELY_A_UNIT and not deciles[0] < middle < deciles[-1])
    return float(factor) if is_far else 1


def _emptied_columns(model: RiskModel, rows: Rows) -> Iterator[Finding]:
    """A table has no feeds to follow over time, but one of its columns can still go blank."""
    needed = needed_inputs(model)
    for source in model.record.inputs:
        if source.name in needed and (in_training := model.record.distributions.get(source.name)):
            expected = (1 - in_training[0].shares[-1]) * len(rows)
            known = np.count_nonzero(~np.isnan(source.values(rows.table)))
            if expected >= FEWEST_EXPECTED and known <= VANISHED * expected:
                yield found(
                    rules.COLUMN_BLANK, source.name, feed=source.name, seen=int(known), expected=round(expected)
                )
