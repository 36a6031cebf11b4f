"""Finding, from the values alone, a column whose repeats mark the same person or stay.

The rows are sorted by the column. Neighbours with the same value are then compared, in every other column, with
neighbours whose values differ. A person's rows are far more alike than those. Rows that only share a measurement are
not, even in what was worked out from it, since a neighbouring value gives nearly the same.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from heartline.common.errors import InputError
from heartline.common.text import listed, quoted
from heartline.processing.columns import MAX_CATEGORIES
from heartline.processing.table.profile import INPUT_ROLES

_FEWEST_REPEATED = 10  # values
_PAIRS_OF_A_VALUE, _MOST_PAIRS = 3, 3000  # so that a value which most rows share, such as 0, decides nothing
_AGREES, _VARIES = 0.8, 0.4  # the share of the neighbours' distance that is gone, as in Cohen's kappa
_LEAST_Z = 4.5
_LARGE = 1000
_LEAST_DISTANCE = 0.5  # of neighbours, against any two rows. A column that follows the sorted one has less
_PAIR, _MOST_PAIRED = "pair", 6  # the role of two columns taken together, and how many are tried so
_TRAITS = ("age", "sex")


@dataclass(frozen=True)
class Marker:
    column: str
    values: int
    rows: int
    agreeing: list[str]  # the columns that stay the same, or nearly, while it does
    strength: float  # how fully the best of them does
    could_be_id: bool  # a measurement that is repeated on a person's rows marks them too


def find_markers(cells: pd.DataFrame, roles: dict[str, str], candidates: list[str], with_pairs: bool) -> list[Marker]:
    """The candidates that mark a person, the likeliest first.

    `roles` has the columns to compare rows by. Each is "age", "sex", "outcome", or else its role.
    """
    cells = _shuffled(cells)
    compared = pd.DataFrame({name: _ranks(cells[name]) for name in roles})
    found = [
        each
        for name in candidates
        if (each := _as_marker(cells[name], compared.drop(columns=name, errors="ignore"), roles))
    ]
    if not found and with_pairs:
        # Two measurements that stand on each of a person's rows, such as age and height, mark them as an id would.
        sizes = cells[[name for name in candidates if roles.get(name) in ("number", "age")]].nunique()
        for first, second in combinations(sizes.nlargest(_MOST_PAIRED).index, 2):
            pair = (cells[first] + " and " + cells[second]).rename(f"{first} and {second}")
            if marker := _as_marker(pair, compared.drop(columns=[first, second]), roles | {str(pair.name): _PAIR}):
                return [marker]
    best = max((each.strength for each in found if each.could_be_id), default=0)
    # Of a person's id and their stays' ids, the person's has the fewest values.
    return sorted(found, key=lambda each: (not each.could_be_id, each.strength < best - 0.03, each.values / each.rows))


def _shuffled(cells: pd.DataFrame) -> pd.DataFrame:
    """A random order that comes from the content, so that a table's own order neither helps nor misleads."""
    content = pd.Series(sum(pd.util.hash_array(cells[name].fillna("").to_numpy(object)) for name in cells))
    # Equal rows must not become neighbours, or any column would seem to fix the others.
    copy = content.groupby(content).cumcount().astype("uint64")
    return cells.iloc[np.argsort(pd.util.hash_array((content + copy).to_numpy()))]


def _ranks(cells: pd.Series) -> np.ndarray:
    """Each cell's place from 0 to 1: by size in a column of numbers, and otherwise by spelling."""
    places, values = pd.factorize(cells.str.lower(), sort=True)
    sizes = pd.to_numeric(values.str.replace(",", "."), errors="coerce").to_numpy(float)
    keys = sizes if len(sizes) and np.isnan(sizes).mean() < 0.5 else np.arange(len(values))
    return pd.Series(np.append(keys, np.nan)[places]).rank(pct=True).to_numpy()


def _as_marker(cells: pd.Series, others: pd.DataFrame, roles: dict[str, str]) -> Marker | None:
    if (cells.value_counts() > 1).sum() < _FEWEST_REPEATED:
        return None
    rank = _ranks(cells)
    order = np.argsort(rank, kind="stable")[: np.count_nonzero(~np.isnan(rank))]
    is_same = np.diff(rank[order]) == 0
    value = rank[order][1:]
    is_early = pd.Series(is_same).groupby(value).cumsum().to_numpy() <= _PAIRS_OF_A_VALUE

    def distances(first: np.ndarray, second: np.ndarray) -> pd.DataFrame:
        step = len(first) // _MOST_PAIRS + 1
        return (others.iloc[first[::step]] - others.iloc[second[::step]].to_numpy()).abs()

    same, near = (distances(order[:-1][pairs], order[1:][pairs]) for pairs in (is_same & is_early, ~is_same))
    anywhere = distances(np.sort(order)[:-1], np.sort(order)[1:])
    kappa = 1 - same.mean() / near.mean()
    z = (near.mean() - same.mean()) / (near.std() / np.sqrt(same.count()))
    # Another name for the same thing, as a code's description is, says nothing about whose rows these are.
    has_as_many = others.nunique() >= 0.95 * len(np.unique(rank[order]))
    is_alias = has_as_many & (same.mean() == 0) & ((near > 0).sum() > 0.98 * near.count())
    is_telling = (near.mean() >= _LEAST_DISTANCE * anywhere.mean()) & ~is_alias & (near.count() >= _FEWEST_REPEATED - 1)
    agreeing = list(others.columns[is_telling & (kappa >= _AGREES) & (z >= _LEAST_Z)])
    # A hospital or a diagnosis may fix other columns, but not the sex. Age too may vary, in a long follow-up.
    varying = {roles[name] for name in others.columns[is_telling & (kappa < _VARIES)]}
    if "sex" in varying or ("age" in varying and "sex" not in map(roles.get, agreeing)):
        return None
    kinds, role, values = {roles[name] for name in agreeing}, roles.get(str(cells.name)), cells.nunique()
    could_be_id = role not in (_PAIR, *_TRAITS) and bool(
        cells.dropna().str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").mean() < 0.5
    )
    if not could_be_id:  # such as an eGFR, which fixes the age, sex and creatinine that it was worked out from
        is_marker = len(agreeing) > 1 and "outcome" in kinds
    elif role in INPUT_ROLES and values <= MAX_CATEGORIES:  # such as a hospital, which fixes its region and size
        is_marker = len(agreeing) > (1 if kinds & {"age", "outcome"} else 3)
    else:
        # A category that decides the outcome, and whose rows are alike in nothing else, is for the test of leaks.
        is_marker = bool(kinds & {*_TRAITS}) or ("outcome" in kinds and role != "category")
        # Vital signs change from row to row, and still give their patient away. So little evidence is not enough for
        # small numbers with gaps, which are rather one of those signs.
        sizes = pd.to_numeric(cells, errors="coerce")
        if role != "number" or sizes.max() >= _LARGE or sizes.max() - sizes.min() < values:
            agreeing = list(others.columns[is_telling & (kappa >= _VARIES) & (z >= _LEAST_Z)])
        is_marker |= len(agreeing) > 1
    if not is_marker:
        return None
    return Marker(str(cells.name), values, int(cells.count()), agreeing, float(kappa[agreeing].max()), could_be_id)


def ask_who(markers: list[Marker], roles: dict[str, str]) -> InputError:
    """The stop for a table in which the study has not said whose rows are whose."""
    first = markers[0]
    also = [each.column for each in markers[1:] if each.could_be_id and each.values >= first.values]
    lines = [
        'patient = "COLUMN"  # add a column that says whose row it is',
        "patient = false  # every row is a patient of its own",
    ]
    if first.could_be_id:
        key = "numbers" if roles[first.column] == "number" else "categories"
        lines[0] = f"patient = {quoted(first.column)}  # its repeats are one person or stay"
        lines.append(f"{key} = {quoted([first.column])}  # it is an ordinary input")
    return InputError(
        f"Rows with the same {first.column} seem to be of one person: {first.values:,} values fill {first.rows:,} "
        f"rows, which are then alike in {listed(first.agreeing)}.{f' So it is with {listed(also)}.' if also else ''} A "
        "person on both sides of a split flatters the model. Write one of these under [table]:\n"
        + "".join(f"\n    {line}" for line in lines)
    )
