"""Cutting a CSV or Parquet table, in one file or many, into pieces that threads or machines can read separately."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from heartline.common.errors import InputError
from heartline.processing.readers import blocks
from heartline.processing.readers.arrays import integers, scalar
from heartline.processing.readers.columns import Columns, Options
from heartline.processing.readers.extract import Block, Extract, located
from heartline.processing.readers.files import File
from heartline.processing.readers.header import LONGEST_ROW, FileLayout, find_layout
from heartline.processing.readers.rows import OpenQuoteError, ParsedBlock, count_lines, open_quote, parse_block
from heartline.processing.readers.source import Format, Piece, Source

PIECE_BYTES = 128 << 20
PARQUET_ROWS = 1 << 16
Convert = Callable[[ParsedBlock], Extract]


def in_runs(files: list[File], limit: int) -> Iterator[list[File]]:
    """Group neighbouring small files up to `limit` bytes, since each block has a fixed cost."""
    run: list[File] = []
    size = 0
    for file in files:
        if run and (size + file.unpacked_size > limit or file.is_parquet != run[0].is_parquet):
            yield run
            run, size = [], 0
        run.append(file)
        size += file.unpacked_size
    if run:
        yield run


def table_pieces(files: list[File], columns: Columns | None, convert: Convert) -> list[Piece]:
    pieces: list[Piece] = []
    for run in in_runs(files, blocks.BLOCK_BYTES // 4):
        if len(run) > 1:
            pieces.append(SmallFiles(run, columns, convert))
        else:
            pieces += (_parquet_pieces if run[0].is_parquet else _text_pieces)(run[0], columns, convert)
    return pieces


def open_tables(
    format: Format, files: dict[str, list[File]], options: Options, converters: dict[str, Convert]
) -> Source:
    """The plan for reading each table that has a converter, in the order of the format's `columns`."""
    wanted = [each for each in format.columns if each.table in converters]
    pieces = []
    for columns in wanted:
        pieces += table_pieces(files[columns.table], columns.renamed_by(options), converters[columns.table])
    return Source(format, [each.table for each in wanted if files[each.table]], pieces)


def read_blocks(
    files: list[File], columns: Columns | None, can_spare: Callable[[list[str]], bool] = lambda cells: False
) -> Iterator[pa.Table]:
    """A table's text in blocks, with each row's line as `origin`. A torn line is an error unless `can_spare` it."""

    def keep(rows: ParsedBlock) -> Extract:
        torn = [line for line, cells in rows.torn if not can_spare(cells)]
        return Extract({"rows": rows.table, "torn": pa.table({"origin": integers(torn)})}, lines=rows.lines)

    for file in files:
        extracts = ((0, block()) for piece in table_pieces([file], columns, keep) for block in piece.blocks())
        for extract in located(extracts):
            if not extract.tables:  # the header
                continue
            if len(torn := extract.tables["torn"]):
                raise InputError(
                    f"{file.name}, line {torn['origin'][0]}, does not have the header's number of fields. Correct the "
                    "line, or export the table again as Parquet or with quotes around text."
                )
            yield extract.tables["rows"]


def _open_quote(file: File, line: int) -> InputError:
    return InputError(
        f"{file.name}, line {line}, has a quote that never closes, or a text of over {LONGEST_ROW >> 20} MiB. It would "
        "swallow the rows below it. Remove the quote, or export the table again."
    )


@dataclass(frozen=True)
class TextPiece:
    file: File
    layout: FileLayout
    start: int
    size: int
    convert: Convert

    @property
    def label(self) -> str:
        return self.file.name

    def blocks(self) -> Iterator[Block]:
        if self.start == self.layout.start:
            yield partial(Extract, lines=self.layout.lines)
        start = self.start
        if self.file.is_plain:
            for first, end in blocks.ranges(self.file, self.layout, start, start + self.size, blocks.BLOCK_BYTES):
                yield partial(self._extract_range, first, end)
            return
        with self.file.text() as stream:
            stream.read(start)
            for block in blocks.streamed(stream, self.layout, self.label):
                yield partial(self._extract, block, start)
                start += len(block)

    def _extract_range(self, start: int, end: int) -> Extract:
        return self._extract(self.file.read(start, end), start)

    def _extract(self, block: bytes, start: int) -> Extract:
        try:
            return self.convert(parse_block(block, self.layout))
        except OpenQuoteError as error:
            raise _open_quote(self.file, self._lines_before(start) + error.line) from None

    def _lines_before(self, end: int) -> int:
        lines, last = 0, b""
        with self.file.text() as stream:
            while end and (text := stream.read(min(end, blocks.BLOCK_BYTES))):
                lines += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                end, last = end - len(text), text[-1:]
        return lines


def _text_pieces(file: File, columns: Columns | None, convert: Convert) -> list[Piece]:
    with file.text() as stream:
        layout = find_layout(stream.read(LONGEST_ROW), file.name, columns)
    if not file.is_plain:
        return [TextPiece(file, layout, layout.start, file.size, convert)]
    ranges = blocks.ranges(file, layout, layout.start, file.size, PIECE_BYTES)
    return [TextPiece(file, layout, start, end - start, convert) for start, end in ranges]


@dataclass(frozen=True)
class SmallFiles:
    """Many small files as one piece. Neighbours with the same header are parsed as one block."""

    files: list[File]
    columns: Columns | None
    convert: Convert

    @property
    def label(self) -> str:
        return self.files[0].name

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def blocks(self) -> Iterator[Block]:
        if self.files[0].is_parquet:
            for _, tables in groupby(map(self._table, self.files), key=lambda each: each[1].schema):
                yield partial(self._extract_tables, *zip(*tables, strict=True))
        else:
            for layout, found in groupby(self._bodies(), key=lambda each: each[0]):
                yield partial(self._extract_texts, layout, *zip(*(each[1:] for each in found), strict=True))

    def _bodies(self) -> Iterator[tuple[FileLayout, str, bytes]]:
        header = None
        for file in self.files:
            with file.text() as stream:
                text = stream.read()
            if not text.strip():  # Spark and Athena leave such parts
                continue
            if not text.endswith(b"\n"):
                text += b"\n"
            if header is None or not text.startswith(header):
                layout = find_layout(text, file.name, self.columns)
                header = text[: layout.start]
            body = text[layout.start :]
            # Checked for each file, so that a quote in the next file cannot close this one.
            if layout.separator != "\t" and (line := open_quote(body, layout)):
                raise _open_quote(file, layout.lines + line)
            yield layout, file.name, body

    def _extract_texts(self, layout: FileLayout, names: tuple[str, ...], bodies: tuple[bytes, ...]) -> Extract:
        try:
            extract = self.convert(parse_block(b"".join(bodies), layout))
        except OpenQuoteError:
            raise InputError(f"{names[0]} or a part after it has a quote that never closes. Remove it.") from None
        extract.mark_files(names, [count_lines(body) for body in bodies], layout.lines)
        return extract

    def _table(self, file: File) -> tuple[str, pa.Table]:
        with open_parquet(file) as table:
            return file.name, table.read(use_threads=False)

    def _extract_tables(self, names: tuple[str, ...], tables: tuple[pa.Table, ...]) -> Extract:
        roles = _roles(tables[0].column_names, self.columns, names[0])
        extract = self.convert(_as_rows(pa.concat_tables(tables), roles, names[0]))
        extract.mark_files(names, [len(table) for table in tables])
        return extract


@contextmanager
def open_parquet(file: File) -> Iterator[Any]:
    from pyarrow import parquet

    with file.open() as stream:
        try:
            yield parquet.ParquetFile(stream, page_checksum_verification=True)
        except (pa.ArrowInvalid, OSError):
            raise InputError(f"{file.name} is a truncated or damaged Parquet file. Copy it again.") from None


def row_group_runs(table: Any) -> list[tuple[list[int], int]]:
    """Row groups in runs of about a piece's size, each with its unpacked bytes."""
    runs: list[tuple[list[int], int]] = []
    for group in range(table.num_row_groups):
        groups, size = runs.pop() if runs and runs[-1][1] < PIECE_BYTES else ([], 0)
        runs.append(([*groups, group], size + table.metadata.row_group(group).total_byte_size))
    return runs


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    names: dict[str, str]
    groups: list[int]
    size: int
    convert: Convert

    @property
    def label(self) -> str:
        return self.file.name

    def blocks(self) -> Iterator[Block]:
        with open_parquet(self.file) as table:
            for batch in table.iter_batches(PARQUET_ROWS, self.groups, list({*self.names.values()})):
                yield partial(self._extract, batch)

    def _extract(self, batch: pa.RecordBatch) -> Extract:
        return self.convert(_as_rows(batch, self.names, self.label))


def _as_rows(table: pa.Table | pa.RecordBatch, names: dict[str, str], label: str) -> ParsedBlock:
    columns = {}
    for role, name in names.items():
        cells = table[name]
        # pandas stores whole numbers with gaps, such as ids and codes, as floats, which would print with an exponent.
        if pa.types.is_floating(cells.type):
            with suppress(pa.ArrowInvalid):
                cells = cells.cast(pa.int64())
        if pa.types.is_timestamp(cells.type) and cells.type.tz:  # Arrow prints a time with a zone very slowly
            cells = cells.cast(pa.timestamp(cells.type.unit)) if cells.type.tz == "UTC" else pc.local_timestamp(cells)
        try:
            if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):  # of codes
                cells = pc.binary_join(cells.cast(pa.list_(pa.string())), scalar(";"))
            columns[role] = cells.cast(pa.string()).fill_null(scalar(""))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise InputError(f"The column {name} of {label} must hold text, numbers or dates.") from None
    return ParsedBlock.of(columns)


def _roles(header: list[str], columns: Columns | None, label: str) -> dict[str, str]:
    positions = columns.positions(header, label) if columns else {f"{name} ": n for n, name in enumerate(header)}
    return {role: header[position] for role, position in positions.items()}


def _parquet_pieces(file: File, columns: Columns | None, convert: Convert) -> list[Piece]:
    with open_parquet(file) as table:
        names = _roles(table.schema_arrow.names, columns, file.name)
        return [ParquetPiece(file, names, groups, size, convert) for groups, size in row_group_runs(table)]
