"""The quality report, `quality.json`, of a study with `[table]`: what became of every row and every column."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, found
from heartline.processing.columns import TWIN_GROUP, has_outcome, head_count
from heartline.processing.engine.counts import EXAMPLES
from heartline.processing.features.flow import MIN_OUTCOMES
from heartline.processing.features.table import EARLY_DAYS, on_copies
from heartline.processing.output.quality import FORMAT_VERSION
from heartline.processing.study import Study
from heartline.processing.table.outcomes import NEITHER
from heartline.processing.table.profile import UNUSED, TableProfile
from heartline.processing.table.rows import (
    IMPOSSIBLE,
    NEW_CATEGORY,
    NEW_VALUE,
    NO_NUMBER,
    OTHER_UNIT,
    PLACEHOLDER,
    TypedRows,
)
from heartline.processing.text_table import TextTable

_MANY_UNKNOWN = 0.05  # of the rows
_MANY_NEW = 0.2  # the share of a column's cells. Some unseen categories are usual, but so many mean a new coding


def describe_reading(table: TextTable, typed: TypedRows, profile: TableProfile, used: int) -> dict[str, Any]:
    """The account of the rows and columns. `used` of the rows are in the result."""
    set_aside = typed.faults.value_counts().sort_index()
    odd = {f"{name} {what}": cells & typed.faults.isna() for (name, what), cells in typed.odd_cells.items()}
    odd = {words: cells for words, cells in odd.items() if cells.any()}
    lost = {reason: typed.faults == reason for reason in set_aside.index}
    account = {
        "read": len(table),
        "used": used,
        "not_in_study": len(table) - used - int(set_aside.sum()),
        "set_aside": {reason: int(count) for reason, count in set_aside.items()},
        "examples": {
            words: table.places[rows].head(EXAMPLES).to_dict("records") for words, rows in (lost | odd).items()
        },
        "noted": {words: int(cells.sum()) for words, cells in odd.items()},
    }
    known = {table.find(name) for column in profile.columns for name in (column.name, column.input)}
    columns = {column.name: {"role": column.role, "input": column.input} for column in profile.columns}
    new = [name for name in table.cells if name not in known and name not in typed.names.values()]
    return {
        "format_version": FORMAT_VERSION,
        "source": "table",
        "data_end": None,
        "deaths": None,
        "sample": None,
        "tables": {"table": account},
        "columns": columns | {name: {"role": "not in training", "input": None} for name in new},
    }


def on_reading(table: TextTable, typed: TypedRows) -> Iterator[Finding]:
    """The findings about any table, for training or for scoring."""
    if set_aside := typed.faults.value_counts().sort_index().to_dict():
        yield found(rules.ROWS_SET_ASIDE, "table", table="the table", reasons=set_aside, has_lines=True)
    counts = {key: int((cells & typed.faults.isna()).sum()) for key, cells in typed.odd_cells.items()}
    if unread := {name: count for (name, what), count in counts.items() if what == NO_NUMBER and count}:
        yield found(rules.CELLS_NO_NUMBERS, columns=unread)
    many = _MANY_NEW * len(table)
    if new := [name for (name, what), count in counts.items() if what == NEW_CATEGORY and count > many]:
        yield found(rules.CATEGORIES_NEW, columns=new)
    for rule, kinds in {
        rules.CELLS_IMPOSSIBLE: (PLACEHOLDER, IMPOSSIBLE, NEW_VALUE),
        rules.CELLS_IN_OTHER_UNIT: (OTHER_UNIT,),
    }.items():
        by_column = {name: sum(counts.get((name, what), 0) for what in kinds) for name, _ in counts}
        if any(by_column.values()):
            yield found(rule, columns={name: count for name, count in by_column.items() if count})
    outcome = typed.names.get("label") or typed.names.get("event")
    if (neither := set_aside.get(f"{outcome} {NEITHER}", 0)) > _MANY_UNKNOWN * len(table):
        yield found(rules.OUTCOMES_UNKNOWN, column=outcome, rows=neither)
    if table.sheet:
        yield found(rules.SHEET_CHOSEN, sheet=table.sheet)
    if "patient" not in typed.names:
        yield found(rules.NO_PATIENT_COLUMN)


def on_people(rows: pd.DataFrame, profile: TableProfile, is_stored: bool) -> Iterator[Finding]:
    """The findings about who is the same person, among the rows of a feature table."""
    if TWIN_GROUP in rows:
        patients, people = rows["patient_id"].nunique(), rows[TWIN_GROUP].nunique()
        yield on_copies(patients - people, patients)
    if profile.same_person and not is_stored:
        column = profile.same_person
        yield found(rules.SAME_PERSON, column, column=column, patient=profile.name_of("patient"))


def on_inputs(profile: TableProfile, typed: TypedRows, codes: int, past_cap: int, study: Study) -> Iterator[Finding]:
    """The findings about which columns and codes became inputs, where the study did not say."""
    assert study.table
    if (patient := profile.name_of("patient")) and not study.table.patient:
        yield found(rules.PATIENT_COLUMN, column=patient)
    unused = {words: [column.name for column in profile.having(role)] for role, words in UNUSED.items()}
    unused[UNUSED["other race"]] += [column.name for column in profile.having("race", "ethnicity")]
    del unused[UNUSED["ignored"]]
    if by_reason := {words: names for words, names in unused.items() if names}:
        yield found(rules.COLUMNS_UNUSED, columns=by_reason)
    scales = {each.name: each.scale for each in profile.having("number") if each.scale}
    missing = {name: [f"{code:g}" for code in each.placeholders] for name, each in scales.items() if each.placeholders}
    if missing:
        yield found(rules.PLACEHOLDERS, values=missing)
    if units := {name: [each.unit] for name, each in scales.items() if each.unit}:
        yield found(rules.UNITS_IN_CELLS, units=units)
    if worded := {each.name: each.categories for each in profile.having("number") if each.categories}:
        yield found(rules.WORDS_AMONG_NUMBERS, words=worded)
    if typed.unmatched_exclusions:
        yield found(rules.EXCLUSIONS_UNMATCHED, patterns=typed.unmatched_exclusions, of_records=False)
    if past_cap and study.inputs.all_codes:
        yield found(rules.CODES_CAPPED, kept=codes, dropped=past_cap)


def flow_step(step: str, rows: pd.DataFrame) -> dict[str, Any]:
    counts = _counts(rows)
    return {"step": step, **{name: counts[name] for name in ("patients", "rows", "outcome_patients")}}


def describe_outcomes(rows: pd.DataFrame) -> dict[str, Any]:
    """The parts that count the finished rows, as a build from records has them."""
    result: dict[str, Any] = _counts(rows)
    result |= {split: _counts(rows[rows["split"] == split]) for split in ("train", "test")}
    if "days" not in rows:
        return {"result": result, "labels_from_file": True, "follow_up": None}
    follow_up = {
        "given": True,
        "inferred": False,
        "censored_rows": result["rows"] - result["labelled_rows"],
        "negative_rows": result["labelled_rows"] - result["positive_rows"],
        "negatives_without_later_record": None,
        "max_weight": float(rows["weight"].max()) if result["labelled_rows"] else None,
        "longest_days": int(rows["days"].max()),
    }
    early = int((has_outcome(rows) & (rows["days"] <= EARLY_DAYS)).sum())
    share = early / result["positive_rows"] if early else None
    return {
        "result": result,
        "labels_from_file": False,
        "follow_up": follow_up,
        "early_outcomes": {"days": EARLY_DAYS, "positive_rows": early, "share": share},
    }


def _counts(rows: pd.DataFrame) -> dict[str, int]:
    """A table has no last day that could hide a label, so every row with the outcome is a positive one."""
    counts = head_count(rows)
    return counts | {
        "outcome_rows": counts["positive_rows"],
        "outcome_patients": counts["positive_patients"],
        "labelled_rows": int(rows["label"].count()),
    }


def check_trainable(quality: dict[str, Any], study: Study) -> None:
    """Refuse a table that does not reach the horizon, or in which so few have the outcome that metrics are chance."""
    result, follow_up = quality["result"], quality["follow_up"]
    if follow_up and follow_up["longest_days"] < int(study.days_in_horizon):
        raise InputError(
            f"No row is followed for the study's horizon of {study.horizon}: the longest has "
            f"{follow_up['longest_days']:,} days. Set a shorter `horizon_days`, or give `days` in days."
        )
    if result["outcome_patients"] < MIN_OUTCOMES:
        raise InputError(
            f"Too few patients have the outcome: {result['outcome_patients']}, where at least {MIN_OUTCOMES} are "
            "needed. Check `positive` under [table], or use more patients."
        )
    if result["positive_rows"] == result["labelled_rows"]:
        raise InputError("Every row with a label has the outcome. Write 0 or no in the others, and not an empty cell.")
