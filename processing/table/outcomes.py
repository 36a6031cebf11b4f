"""Turning a table's label, or its time to an event, into the feature table's outcome columns."""

import re

import numpy as np
import pandas as pd

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.common.text import listed, quoted
from heartline.processing.cells import decimal_marks, flags, fold, folded, numbers
from heartline.processing.engine.shard import Shard
from heartline.processing.notation import NO, YES
from heartline.processing.study import Study
from heartline.processing.study.table import TableSettings
from heartline.processing.text_table import TextTable

_UNKNOWN = ("unknown", "unk", "missing", "not recorded")
_CENSORING = re.compile("(?i)cnsr|(?<![a-z])cens(?!us)|censor")
# Patients who drop out end as early as those with the outcome, so no test of the times can tell such a flag.
_NO_EVENT = re.compile("(?i)alive|free$|lost|withdr|drop.?out")
_LATER_AUC, _LEAST_Z = 0.6, 4  # how clearly the "events" must come after the others, for the flag to be in doubt
NEITHER = "is neither `positive` nor `negative`"
Faults = dict[str, pd.Series]  # the rows that cannot be used, by the reason


def read_outcomes(
    shard: Shard, table: TextTable, names: dict[str, str], study: Study, patients: pd.Series
) -> tuple[pd.DataFrame, Faults]:
    """`label`, with `days` and `event` for a time to event. `names` gives the column of each role."""
    assert study.table
    name = names.get("label") or names["event"]
    answers = _answers(table, name)
    death = study.table.death if "death" not in names else None
    has_died = answers.isin([fold(death)] if death else [])
    if death and not has_died.any():
        raise InputError(f"`death` under [table] is neither a column nor a value of {name}. Correct it.")
    happened = _is_positive(answers.mask(has_died), name, study.table, patients).mask(has_died, 0)
    unread = NEITHER if study.table.negative else "is not understood"
    faults = {f"{name} is empty": answers.isna(), f"{name} {unread}": happened.isna()}
    is_assumed = not study.table.positive and not study.table.negative
    if is_assumed and (_CENSORING.search(name) or ("event" in names and _NO_EVENT.search(name))):
        raise _ask_which(name, "By its name")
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
    if is_assumed and _come_later(days[happened == 1].dropna(), days[(happened == 0) & ~has_died].dropna()):
        raise _ask_which(name, "The rows that it marks were followed for longer than the others, so")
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


def _come_later(events: pd.Series, others: pd.Series) -> bool:
    """Mann and Whitney's test (1947). An event cuts follow-up short, so events seldom come later."""
    if min(len(events), len(others)) < MIN_PATIENTS:
        return False
    ranks = pd.concat([events, others]).rank()[: len(events)]
    auc = (ranks.mean() - (len(events) + 1) / 2) / len(others)
    error = np.sqrt((len(events) + len(others) + 1) / (12 * len(events) * len(others)))
    return bool(auc > max(_LATER_AUC, 0.5 + _LEAST_Z * error))


def _ask_which(name: str, evidence: str) -> InputError:
    return InputError(
        f"{evidence} {name} may mark those who were censored, and not those who had the outcome. Write one of these "
        "under [table]:\n\n"
        "    positive = 0  # 1, or yes, means censored\n"
        "    positive = 1  # 1, or yes, means the outcome"
    )


def _meant(values: tuple[str, ...]) -> set[str]:
    """The study's values, with every other word for yes or for no if it has one."""
    meant = set(map(fold, values))
    return meant.union(*(words for words in (YES, NO) if meant & words))


def _is_positive(answers: pd.Series, name: str, settings: TableSettings, patients: pd.Series) -> pd.Series:
    """1 or 0, and NaN for an answer that is empty or is neither."""
    sizes = patients.groupby(answers).nunique()
    # A rare value could be a note about a patient.
    common = sorted(sizes.index[sizes >= MIN_PATIENTS])
    has = f" It has {listed(common, 10)}." if common else ""
    if sizes.empty:
        raise InputError(f"The column {name} is empty, so no row has an outcome to learn or to test on.")
    negative = _meant(settings.negative) - set(map(fold, settings.positive))
    positive = (_meant(settings.positive) or set(YES)) - set(map(fold, settings.negative))
    if not settings.positive:
        others = sizes.drop([*YES, *NO], errors="ignore")
        is_unclear = any(count >= MIN_PATIENTS or 2 * count > sizes.sum() for count in others)
        if not answers.isin(positive - negative).any() if negative else is_unclear:
            advice = 'Say which are the outcome under [table], as in positive = "dead".'
            if len(sizes) > 2:
                advice += ' Say which are none too, as in negative = "alive". Rows with any other are set aside.'
            raise InputError(f"The column {name} holds other values than 1 and 0, or yes and no.{has} {advice}")
        if not negative:
            return flags(answers)
    for key, meant in (("positive", positive), ("negative", negative)):
        if (written := getattr(settings, key)) and not answers.isin(meant).any():
            raise InputError(f"No row of {name} is {listed(written)}, which is `{key}` under [table].{has}")
    negative = negative or _only_other(sizes.drop(list(positive), errors="ignore"), name, has)
    return answers.isin(positive).astype(float).where(answers.isin(positive | negative))


def _only_other(sizes: pd.Series, name: str, has: str) -> set[str]:
    """The one value besides the outcome. Beside it, a value of under ten patients is a slip, and is set aside."""
    if len(sizes) <= 1 or sizes.index.isin(NO).all():
        return set(sizes.index)
    common = sorted(sizes.index[sizes >= MIN_PATIENTS])
    if common and (len(common) == 1 or set(common) <= NO):
        return _meant((common[0],))
    raise InputError(
        f"The column {name} has more than two values, and one such as 'lost to follow-up' must not pass for no "
        f"outcome.{has} List under [table] those that mean no outcome. Rows with any other are set aside:\n\n"
        f"    negative = {quoted(common[:20] or ['VALUE'])}  # leave out each that means that the outcome is not known"
    )
