"""Reading a table that SAS, Stata or SPSS saved, by converting it to CSV with ReadStat."""

import io
from typing import Any

from heartline.common.errors import InputError

_READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
STATISTICS_ENDINGS = tuple(_READERS)


def dataset_as_csv(stream: Any, name: str) -> bytes:
    """A labelled value is written as its label, and one that the file declares missing as an empty cell."""
    import pyreadstat  # it imports pandas, which is slow

    read = getattr(pyreadstat, _READERS[name[name.rindex(".") :].lower()])
    try:
        table, about = read(io.BytesIO(stream.read()))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError):
        raise InputError(f"{name} is damaged, or is not what its ending says. Save it again, or as CSV.") from None
    for column in table:
        labels = about.variable_value_labels.get(column, {})
        # Labels on some values alone, as on the ends of a scale from 0 to 10, leave it a column of numbers.
        if labels and table[column].dropna().isin(labels).all():
            table[column] = table[column].map(labels)
    return table.to_csv(index=False, float_format="%.15g").encode()
