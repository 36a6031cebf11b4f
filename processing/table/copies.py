"""Finding the rows, and the patients, that are copies of each other, so that they can count as one person.

Rows of a narrow table are often equal by chance. So, as in record linkage (Fellegi and Sunter, 1969), equal rows count
only if chance would seldom give them: if the product of their values' frequencies is small.
"""

import numpy as np
import pandas as pd

from heartline.processing.cells import plain_ids
from heartline.processing.table.profile import INPUT_ROLES, OUTCOME_ROLES
from heartline.processing.text_table import TextTable

_CHANCE_LIMITS = (1, 0.1, 0.01, 1e-3, 1e-4, 1e-6)  # how many equal rows a row may have by chance, the loosest first
_BEYOND_CHANCE = 5  # a limit is taken if there are this many times the copies that chance would give under it


def patients_of(table: TextTable, column: str | None) -> pd.Series:
    """A number for each row's patient. A row that names none is a patient of its own."""
    own = pd.Series(np.arange(len(table)), table.cells.index)
    if column is None:
        return own
    return own.groupby(plain_ids(table.given(column))).transform("min").fillna(own).astype(int)


def people_of(table: TextTable, roles: dict[str, str], patients: pd.Series) -> pd.Series:
    """The patients' numbers, with one number for all those whose rows have the same inputs and outcomes."""
    inputs, outcomes = (
        pd.DataFrame({name: _numbered(table.given(name)) for name, role in roles.items() if role in wanted})
        for wanted in (INPUT_ROLES, OUTCOME_ROLES)
    )
    if inputs.empty:
        return patients
    by_inputs = pd.util.hash_pandas_object(inputs, index=False)
    content = pd.util.hash_pandas_object(inputs.join(outcomes), index=False)
    whole = _by_patient(content, patients)
    if whole.is_unique:
        return patients
    frequency = np.exp(sum(np.log(np.bincount(values)[values] / len(table)) for _, values in inputs.items()))
    by_chance = pd.Series(frequency * len(table), patients.index).groupby(patients).min()
    # Inputs that come with several outcomes are those of several people.
    is_mixed = (content.groupby(by_inputs).transform("nunique") > 1).groupby(patients).all()
    # Correlated columns are equal more often than their frequencies say. Then many rows differ in one column alone.
    agreement = {name: ((np.bincount(values) / len(table)) ** 2).sum() for name, values in inputs.items()}
    finest = min(agreement, key=agreement.__getitem__)
    nearly = _by_patient(
        pd.util.hash_pandas_object(inputs.join(outcomes).assign(**{str(finest): 0}), index=False), patients
    )
    odds = agreement[finest] / max(1 - agreement[finest], 1e-9)
    for limit in _CHANCE_LIMITS:
        is_rare = (by_chance < limit) & ~is_mixed
        copies, near_copies = (each.duplicated(keep=False)[is_rare].sum() for each in (whole, nearly))
        if copies > _BEYOND_CHANCE * max(by_chance[is_rare].sum(), (near_copies - copies) * odds):
            first = whole.index.to_series()[is_rare].groupby(whole[is_rare]).transform("min")
            return patients.map(first).fillna(patients).astype(int)
    return patients


def _by_patient(content: pd.Series, patients: pd.Series) -> pd.Series:
    """A hash of each patient's rows. A sum is the same in any order of them."""
    return pd.DataFrame({"patient": patients, "content": content}).drop_duplicates().groupby("patient")["content"].sum()


def _numbered(cells: pd.Series) -> pd.Series:
    """A number for each value, which is the same for 1 and 1.0, since copies may come from two tools."""
    places, values = pd.factorize(cells, use_na_sentinel=False)
    plain = values.str.lower().str.replace(r"[.,]0+$", "", regex=True)
    return pd.Series(pd.factorize(plain, use_na_sentinel=False)[0][places], cells.index)
