"""Telling numbers that identify a row, a stay or a person from numbers that measure something."""

import pandas as pd

_FEWEST_TO_JUDGE = 50  # values, before numbers that never repeat are taken for ids
_FEWEST_OF_STAYS = 100  # whole measurements of so many people are hardly ever all different
_NEARLY_ALL = 0.95
_LONG = 1e5
_TELEPHONE = r"\+\d{7,15}|0\d{6,14}|\d{9,15}(\.0)?"


def are_ids(cells: pd.Series, numbers: pd.Series, people: pd.Series) -> bool:
    """Whether the `numbers` that were read from these cells are ids, row counters or telephone numbers."""
    if numbers.nunique() < 2 or numbers.notna().mean() < _NEARLY_ALL:
        return False
    numbers = numbers.dropna()
    held = pd.DataFrame({"person": people[numbers.index], "value": numbers}).drop_duplicates()["value"]
    is_own = ~held.duplicated(keep=False)
    # A long code, such as SNOMED's, is shared. A household's telephone is shared by a few.
    if cells.dropna().str.fullmatch(_TELEPHONE).mean() > 0.5 and 3 * held.nunique() > len(held):
        return True
    if held.nunique() < _FEWEST_TO_JUDGE:
        return False
    # A counter may start again, as where cases and controls were numbered apart. The hour of a stay does so too, but
    # only within one person.
    steps = numbers[~people[numbers.index].duplicated()].diff().round(9).dropna()
    if len(steps) >= _FEWEST_TO_JUDGE - 1 and (steps[steps != 0].value_counts() >= _NEARLY_ALL * len(steps)).any():
        return True
    if is_own.mean() < _NEARLY_ALL or (held % 1 != 0).any():
        return False
    is_sorted = held.is_monotonic_increasing or held.is_monotonic_decreasing
    is_dense = held.max() - held.min() < 2 * len(held)
    is_of_stays = len(held) >= _FEWEST_OF_STAYS and 2 * len(held) <= len(numbers) and held.min() >= 0
    return bool(is_dense or (is_own.all() and (is_sorted or held.min() >= _LONG or is_of_stays)))
