"""The many covariates that must earn a place in a model: those of every code, and of a wide study's later columns."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from heartline.training.code_inputs import CodeInputs
from heartline.training.estimators.covariates import Covariate, Kind, center_and_spread, transformed
from heartline.training.estimators.exposure import Exposure
from heartline.training.rows import Rows

SHORTLIST = 60
PER_ROUND = 15
TWINS = 0.9  # the correlation of two columns that say the same


class Candidates:
    """A sparse matrix of rows by candidates."""

    def __init__(self, rows: Rows, listed: list[Covariate]) -> None:
        self._listed, self._vocabulary = listed, rows.codes.vocabulary if rows.codes else []
        self._kinds: list[tuple[str, Kind, np.ndarray, np.ndarray]] = []  # of each block of columns, one for each code
        blocks = [sparse.csc_array(each.values(rows.table).astype(np.float32)[:, None]) for each in listed]
        if rows.codes and self._vocabulary:
            blocks += self._code_blocks(rows.codes, rows.table)
        self.matrix = sparse.hstack([sparse.csc_array((len(rows), 0), dtype=np.float32), *blocks], format="csc")
        blocks.clear()  # these matrices are most of a fit's memory
        self._squares = sparse.csc_array(
            (self.matrix.data**2, self.matrix.indices, self.matrix.indptr), self.matrix.shape
        )
        # Among so many things that mean nothing, about the best reaches a squared z of twice the log of their number.
        self._bar = 2 * np.log(max(len(self._vocabulary) + len({each.input for each in listed}), 1)) + 3

    def _code_blocks(self, codes: CodeInputs, table: pd.DataFrame) -> Iterator[sparse.csc_array]:
        lines, row = codes.lines_of(table.index.to_numpy())
        term, width = lines["term"].astype(np.intp), len(self._vocabulary)
        for summary in codes.summaries:
            values, is_count = lines[summary], summary.startswith("count")
            known = np.flatnonzero(values > 0 if is_count else ~np.isnan(values))
            values, of, center, spread = values[known], term[known], np.zeros(width), np.ones(width)
            kinds: list[Kind] = ["count"] if is_count else ["ever", "recent"]
            if not is_count and summary != "days_since":
                kinds = ["value", "square"] if summary == "mean" else ["value"]
                center, spread = center_and_spread(values, of, width)
            ends = np.r_[0, np.bincount(of, minlength=width).cumsum()].astype(np.int32)
            for kind in kinds:
                self._kinds.append((summary, kind, center, spread))
                entries = transformed(kind, values, center[of], spread[of]).astype(np.float32)
                yield sparse.csc_array((entries, row[known], ends), shape=(len(table), width))

    def covariate(self, place: int) -> Covariate:
        if place < len(self._listed):
            return self._listed[place]
        block, term = divmod(place - len(self._listed), len(self._vocabulary))
        summary, kind, center, spread = self._kinds[block]
        name = f"{self._vocabulary[term].code}:{summary}"
        return Covariate(input=name, kind=kind, from_code=True, center=center[term], spread=spread[term])

    def columns(self, places: list[int]) -> np.ndarray:
        return self.matrix[:, np.array(places, int)].toarray().astype(float)

    def commonest(self, most: int, unlike: np.ndarray) -> list[int]:
        """The flag "ever" of the commonest codes without values, unless that repeats a column of `unlike`."""
        sizes = dict(zip((each[:2] for each in self._kinds), self._sizes_by_block(), strict=True))
        if not sizes:
            return []
        flags = np.where(sizes["days_since", "ever"] > 2 * sizes["last", "value"], sizes["days_since", "ever"], 0)
        first = len(self._listed) + list(sizes).index(("days_since", "ever")) * len(self._vocabulary)
        places = [first + int(term) for term in np.argsort(-flags, kind="stable")[:most] if flags[term]]
        ours, theirs = ((m - m.mean(axis=0)) / m.std(axis=0).clip(1e-9) for m in (self.columns(places), unlike))
        likeness = np.abs(ours.T @ theirs).max(axis=1, initial=0) / len(unlike)
        return [place for place, like in zip(places, likeness, strict=True) if like < TWINS]

    def _sizes_by_block(self) -> np.ndarray:
        return np.diff(self.matrix.indptr[len(self._listed) :]).reshape(len(self._kinds), len(self._vocabulary))

    def screen(
        self, exposure: Exposure, expected: np.ndarray, design: np.ndarray, penalty: np.ndarray
    ) -> tuple[list[int], list[int]]:
        """The candidates that add to a fitted model beyond chance, and a shortlist of the likeliest, best first.

        It takes them one by one by the score test, each time allowing for the model and for those already taken.
        """
        expected = expected * exposure.weight
        residual = exposure.weight * exposure.event - expected
        score, total = (each.astype(np.float32) @ self.matrix for each in (residual, expected))
        variance = expected.astype(np.float32) @ self._squares - total**2 / expected.sum()
        # A code that one patient with the outcome happens to have must not fill the list, hence the added 1.
        merit = score**2 / (variance.clip(0) + 1)
        shortlist = [int(place) for place in np.argsort(-merit, kind="stable")[:SHORTLIST] if merit[place] > 0]
        if not shortlist:
            return [], []

        columns, known = self.columns(shortlist), np.column_stack([np.ones(len(design)), design])
        weighted = known.T * expected
        explained = np.linalg.solve(weighted @ known + np.diag(np.r_[0, penalty]), weighted @ columns)
        columns = columns - known @ explained
        information = (columns.T * expected) @ columns
        by_patient = sparse.csr_array((residual, (exposure.patient, np.arange(len(residual))))) @ columns
        # The model's own penalty leaves it a pull on each of its covariates, which is no merit of a candidate's.
        scores, scatter = residual @ columns + (residual @ known) @ explained, by_patient.T @ by_patient
        taken: list[int] = []
        for _ in range(PER_ROUND):
            # The scatter between patients guards against one patient's many rows, and the information against none.
            squared_z = scores**2 / (np.maximum(np.diag(scatter), np.diag(information)) + 0.5)
            if squared_z[best := int(squared_z.argmax())] < self._bar:
                break
            taken.append(shortlist[best])
            sweep = np.eye(len(shortlist))
            sweep[:, best] -= information[best] / (information[best, best] + 1e-9)
            scores, information, scatter = sweep @ scores, sweep @ information @ sweep.T, sweep @ scatter @ sweep.T
        return taken, shortlist
