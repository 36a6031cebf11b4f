"""Counting the patients behind some rows of a table, or estimating their number if no column names the patient."""

import numpy as np
import pandas as pd

from heartline.common.disclosure import count
from heartline.processing.analysis.table import LabelledTable

FEW = 5
TYPICAL_ROWS, MOST_ROWS = 5, 50  # of one patient


class PatientCounter:
    """Counts exactly if a column names the patient. Otherwise it estimates, and errs on the low side.

    One patient's rows follow each other in a sorted table. In any order, they share their flags and lie close together
    in some number, such as age.
    """

    def __init__(self, table: LabelledTable) -> None:
        self._table = table
        if table.group:
            return
        self._flags = {
            name: pd.factorize(table.columns[name])[0] for name, distinct in table.distinct.items() if distinct == 2
        }
        self._deciles = {
            name: np.ceil(table.columns[name].rank(pct=True).to_numpy() * 10)
            for name in table.named("number")
            if table.distinct[name] >= 10
        }
        self._sorted_by_label = np.count_nonzero(np.diff(table.label)) < 2 * FEW

    def count(self, rows: np.ndarray, apart_from: str) -> float:
        """The patients behind the rows of a mask. The column `apart_from`, which chose those rows, is not used."""
        if self._table.group:
            return count(self._table.patients[rows])
        places = np.flatnonzero(rows)
        runs = len(places) if self._sorted_by_label else int((np.diff(places, prepend=-2) > 1).sum())
        profiles = self._profiles(rows, apart_from)
        return min(runs, max(profiles, len(places) / (MOST_ROWS if profiles < FEW else TYPICAL_ROWS)))

    def _profiles(self, rows: np.ndarray, apart_from: str) -> int:
        """The different combinations of flags and of decile in the number where the rows lie closest together."""
        peers = np.isin(self._table.label, self._table.label[rows])
        # A number tells patients apart only if these rows have it, and it varies among the rows of their class.
        informative = [
            decile[rows]
            for name, decile in self._deciles.items()
            if name != apart_from and np.isnan(decile[rows]).mean() < 0.5 and count(decile[peers]) >= FEW
        ]
        if not informative:
            return int(rows.sum())
        flags = [flag[rows] for name, flag in self._flags.items() if name != apart_from]
        return len(pd.DataFrame(np.column_stack([min(informative, key=count), *flags])).drop_duplicates())
