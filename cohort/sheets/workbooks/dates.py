"""Date cells that a spreadsheet made up, in whole or in part. Only the rest of their column can tell."""

import re

from heartline.cohort.sheets.cells import MADE_DATE, RATIO, Spoilt
from heartline.cohort.sheets.workbooks.display import DateCell
from heartline.cohort.values import proven_order

# A date cell counts days from 1900, so a year or an age typed into one is a day before 1906.
_TYPED_NUMBER, _NEXT_TEN_YEARS = 2200, 5850
_NUMBER_AS_DATE = "is a year or another number that a spreadsheet shows as a date: type it again, as text"


def is_half_converted(column: list[str]) -> bool:
    """Excel set to month first turns 03/04/2020 into 4 March, and leaves 25/04/2020 as text. So too in reverse."""
    days = [(cell[5:7], cell[8:10]) for cell in column if isinstance(cell, DateCell)]
    if all(month == day for month, day in days) or any(day > "12" for _, day in days):
        return False
    return proven_order([[cell] for cell in set(column) if type(cell) is str], short_years=True) is not None


def checked_dates(column: list[str]) -> list[str]:
    dates = [cell for cell in column if isinstance(cell, DateCell)]
    # One "04/20" among many dates is a slip, and casts no doubt on them.
    among_ratios = 5 * sum(1 for cell in column if len(cell) < 10 and re.fullmatch(RATIO, cell)) >= len(dates)
    swapped = is_half_converted(column)
    reaches_1905 = any(_TYPED_NUMBER <= cell.days < _NEXT_TEN_YEARS for cell in dates)
    # Where a format hides days other than the first, the column's days are real.
    real_days = any("d" not in cell.shown and cell[8:10] != "01" and cell.days >= _TYPED_NUMBER for cell in dates)

    def checked(cell: DateCell) -> str:
        text = cell[:]
        if swapped:
            return Spoilt(text, "may have its day and month swapped")
        if among_ratios or "y" not in cell.shown:
            return Spoilt(text, MADE_DATE)
        if 0 <= cell.days < _TYPED_NUMBER and (not reaches_1905 or cell.days < 2):
            return Spoilt(text, _NUMBER_AS_DATE)
        # A typed month is stored as its first day, and only the format tells that nobody gave that day.
        if "d" not in cell.shown and not real_days:
            return text[: len("2020" if cell.shown == "y" and text[5:7] == "01" else "2020-04")]
        return text

    return [checked(cell) if isinstance(cell, DateCell) else cell for cell in column]
