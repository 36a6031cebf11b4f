"""Turning a table's label, or its time to an event, into the feature table's outcome columns."""

import numpy as np
import pandas as pd

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.common.text import listed
from heartline.processing.cells import decimal_marks, flags, fold, folded, numbers
from heartline.processing.engine.shard import Shard
from heartline.processing.notation import NO, YES
from heartline.processing.study import Study
from heartline.processing.text_table import TextTable

_UNKNOWN = ("unknown", "unk", "missing", "not recorded")
_MANY_ROWS = 100
Faults = dict[str, pd.Series]  # the rows that cannot be used, by the reason


def read_outcomes(shard: Shard, table: TextTable, names: dict[str, str], study: Study) -> tuple[pd.DataFrame, Faults]:
    """`label`, with `days` and `event` for a time to event. `names` gives the column of each role."""
    assert study.table
    name = names.get("label") or names["event"]
    answers = _answers(table, name)
    death = study.table.death if "death" not in names else None
    has_died = answers.isin([fold(death)] if death else [])
    if death and not has_died.any():
        raise InputError(f"`death` under [table] is neither a column nor a value of {name}. Correct it.")
    happened = _is_positive(answers.mask(has_died), name, study.table.positive).mask(has_died, 0)
    faults = {f"{name} is empty": answers.isna(), f"{name} is not understood": happened.isna()}
    if "label" in names:
        return pd.DataFrame({"label": happened}), faults

    if "death" in names:
        deaths = _answers(table, names["death"])
        if not deaths.dropna().isin(YES | NO).mean() > 0.5 and deaths.notna().any():
            raise InputError(f"The column {names['death']}, `death` under [table], must hold 1 and 0, or yes and no.")
        has_died = deaths.isin(YES)
        faults[f"{names['death']} is not understood"] = deaths.notna() & ~deaths.isin(YES | NO)
    cells = table.given(names["days"])
    days = np.ceil(numbers(shard, cells, decimal_marks(shard, [cells])))
    faults[f"{names['days']} is empty"] = cells.isna()
    faults[f"{names['days']} is no number of days from 0 up"] = ~(days >= 0)
    return at_horizon(days, happened == 1, has_died, int(study.days_in_horizon)), faults


def at_horizon(days: pd.Series, happened: pd.Series, has_died: pd.Series, horizon: int) -> pd.DataFrame:
    """What had happened by the horizon. A patient who left before it has no label."""
    is_inside = days <= horizon
    event = np.select(
        [happened & is_inside, has_died & is_inside, days < horizon], ["outcome", "death", "left"], "none"
    )
    label = np.where(event == "left", np.nan, event == "outcome")
    return pd.DataFrame({"label": label, "days": days.clip(upper=horizon), "event": event})


def _answers(table: TextTable, name: str) -> pd.Series:
    answers = folded(table.given(name))
    # "None" is an answer, as to "Which complication?", unless the column has another word for no.
    if not answers.isin(NO).any():
        answers = answers.mask(table.cells[name].str.casefold() == "none", "none")
    return answers.mask(answers.isin(_UNKNOWN) | table.repeats_header())


def _is_positive(answers: pd.Series, name: str, positive: tuple[str, ...]) -> pd.Series:
    """1 or 0, and NaN for an answer that is empty or is not understood."""
    sizes = answers.value_counts()
    # A rare value could be a note about a patient.
    shown = listed(sorted(sizes.index[sizes >= MIN_PATIENTS]), 10)
    has = f" It has {shown}." if shown else ""
    if sizes.empty:
        raise InputError(f"The column {name} is empty, so no row has an outcome to learn or to test on.")
    if not positive:
        if any(count >= MIN_PATIENTS or 2 * count > sizes.sum() for count in sizes.drop([*YES, *NO], errors="ignore")):
            raise InputError(
                f"The column {name} holds other values than 1 and 0, or yes and no.{has} Say which are the outcome "
                'under [table], as in positive = "dead".'
            )
        return flags(answers)
    meant = set(map(fold, positive))
    if meant & YES:
        meant |= YES
    if not answers.isin(meant).any():
        raise InputError(f"No row of {name} is {listed(positive)}, which is `positive` under [table].{has}")
    # In a large table, a word that only one row has is a typing slip or a line of totals, and need not mean no.
    is_lone = (sizes == 1) & (len(answers) >= _MANY_ROWS)
    strays = sizes.index[is_lone & ~sizes.index.str.fullmatch(r"\d+")].difference([*meant, *NO])
    return answers.isin(meant).astype(float).mask(answers.isna() | answers.isin(strays))
