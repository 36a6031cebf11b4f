"""Converting between Arrow arrays, NumPy and lists without PyArrow's own conversions, which import pandas slowly."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

Arrays = dict[str, np.ndarray]  # a table's columns


def from_numpy(numbers: np.ndarray) -> pa.Array:
    """NaN becomes null."""
    data = np.ascontiguousarray(numbers)
    present = pa.py_buffer(np.packbits(~np.isnan(data), bitorder="little")) if data.dtype.kind == "f" else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), len(data), [present, pa.py_buffer(data)])


def integers(values: np.ndarray | Sequence[int]) -> pa.Array:
    return from_numpy(np.asarray(values, np.int64))


def texts(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode(errors="backslashreplace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    present = np.packbits(np.array([value is not None for value in values], dtype=bool), bitorder="little")
    return pa.Array.from_buffers(pa.string(), len(values), [*map(pa.py_buffer, (present, offsets, b"".join(encoded)))])


def repeated(text: str, times: int) -> pa.Array:
    return pa.repeat(scalar(text), times)


def constant(text: str, times: int) -> pa.Array:
    """One text for every row, as a dictionary array, which stores it just once."""
    return pa.DictionaryArray.from_arrays(from_numpy(np.zeros(times, np.int32)), texts([text]), safe=False)


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(numbers, pa.ChunkedArray):
        numbers = pa.concat_arrays(numbers.chunks or [pa.nulls(0, numbers.type)])
    return np.from_dlpack(numbers)


def as_numpy(table: pa.Table) -> Arrays:
    return {name: to_numpy(table[name]) for name in table.column_names}


def whole_patients(parts: Iterator[pa.Table]) -> Iterator[Arrays]:
    """The rows of `Shard.parts`, which are sorted by their patient's `number`, cut only where that changes."""
    waiting = next(parts)
    for part in parts:
        numbers = to_numpy(part["number"])
        if cut := int(np.searchsorted(numbers, numbers[-1])):
            yield as_numpy(pa.concat_tables([waiting, part.slice(0, cut)]))
            waiting = part.slice(cut)
        else:
            waiting = pa.concat_tables([waiting, part])
    yield as_numpy(waiting)


def decoded(cell: bytes | memoryview) -> str:
    """Bytes that are not UTF-8 stay distinct, as escapes such as `\\xb5`."""
    return str(cell, "utf-8", "backslashreplace")


def cells_where(cells: pa.Array | pa.ChunkedArray, test: Callable[[str], bool]) -> pa.Array:
    """A mask of the cells that pass a test. The test runs once for each distinct value."""
    values, positions = _distinct(cells)
    return integers([test(value) for value in values]).cast(pa.bool_()).take(positions)


def map_texts(cells: pa.Array | pa.ChunkedArray, function: Callable[[str], str | None]) -> pa.Array:
    """A function's text for each cell. The function runs once for each distinct value."""
    values, positions = _distinct(cells)
    return texts([function(value) for value in values]).take(positions)


def _distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[list[str], pa.Array]:
    encoded = cells.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices


def take_rows(table: pa.Table, positions: np.ndarray) -> pa.Table:
    """The rows at some ascending positions. Arrow's own `take` would first copy all the table's rows together."""
    batches = table.to_batches()
    ends = np.cumsum([len(batch) for batch in batches])
    own = np.split(positions, np.searchsorted(positions, ends[:-1]))
    found = [batch.take(integers(at - end + len(batch))) for batch, at, end in zip(batches, own, ends, strict=True)]
    return pa.Table.from_batches(found, table.schema)


def scalar(text: str | None) -> pa.Scalar:
    return texts([text])[0]
