"""Keeping on this machine every text that under ten people share, since any of them could be a name.

Each such cell is replaced by one that is read in the same way, so that a staged table gives the same rows and counts.
"""

import pandas as pd

from heartline.processing.cells import distinct, fold, folded, numbers, respelt
from heartline.processing.columns import SUBGROUPS
from heartline.processing.engine.shard import Shard
from heartline.processing.notation import NO, YES
from heartline.processing.study import Study
from heartline.processing.table.codes import without_rare_codes
from heartline.processing.table.profile import UNUSED, TableProfile
from heartline.processing.table.roles import is_shared
from heartline.processing.table.rows import (
    IMPOSSIBLE,
    NEW_CATEGORY,
    NEW_VALUE,
    NO_NUMBER,
    OTHER_UNIT,
    TypedRows,
    standardised,
)
from heartline.processing.text_table import TextTable

_WITHHELD = "withheld"
_STAND_INS = {
    NO_NUMBER: _WITHHELD,
    NEW_CATEGORY: _WITHHELD,
    OTHER_UNIT: f"0 {_WITHHELD}",
    IMPOSSIBLE: "1e29",  # it could be a telephone number
    NEW_VALUE: "1e29",
}


def without_rare_groups(rows: pd.DataFrame, people: pd.Series) -> pd.DataFrame:
    """The rows without a race or ethnicity of under ten people. Such a site is numbered, since it may be a fold."""
    rows = rows.assign(**{name: rows[name].where(is_shared(rows[name], people)) for name in SUBGROUPS if name in rows})
    if "site" in rows:
        small = rows["site"].mask(is_shared(rows["site"], people))
        names = {site: f"{_WITHHELD} {number}" for number, site in enumerate(distinct(small), 1)}
        rows["site"] = respelt(rows["site"], lambda site: names.get(site, site))
    return rows


def harmless_cells(
    shard: Shard, table: TextTable, profile: TableProfile, typed: TypedRows, people: pd.Series, study: Study
) -> pd.DataFrame:
    """The cells to stage."""
    assert study.table
    cells = table.cells[[each.name for each in profile.columns if each.role not in UNUSED]].copy()
    for (name, what), is_odd in typed.odd_cells.items():
        if what in _STAND_INS:
            cells[name] = cells[name].mask(is_odd, _STAND_INS[what])
    coded = {each.name: (table.given(each.name), each.system) for each in profile.having("codes")}
    for name, kept in without_rare_codes(coded, typed.codes, people, study).items():
        cells[name] = kept.fillna("")
    groups = {role: name for role, name in typed.names.items() if role in (*SUBGROUPS, "site")}
    spelt = pd.DataFrame({role: standardised(table.given(name), role) for role, name in groups.items()})
    for role, kept in without_rare_groups(spelt, people).items():
        cells[groups[role]] = kept.fillna("")
    # A row with one of the faults below is set aside, and the staged table says why.
    known = {*YES, *NO, *map(fold, [*study.table.positive, *study.table.negative, study.table.death or ""])}
    for role, name in typed.names.items():
        if role in ("label", "event", "death"):
            answers = folded(cells[name])
            is_faulty = typed.faults.notna() & ~answers.isin(known) & ~is_shared(answers, people)
        elif role == "days":
            is_faulty = typed.faults.notna() & numbers(shard, table.given(name), ".").isna()
        elif role == "date":
            is_faulty = typed.rows["index_date"].isna()
        else:
            continue
        cells[name] = cells[name].mask(is_faulty, "")
    return cells
