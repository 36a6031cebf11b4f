"""Reader for FHIR R4 files: bundles, or a bulk export's NDJSON. It holds one bundle or block of lines at a time."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from heartline.common.errors import InputError
from heartline.processing.readers import tables
from heartline.processing.readers.codings import VISIT, Coding, with_ingredients
from heartline.processing.readers.columns import Options
from heartline.processing.readers.extract import Block, Extract
from heartline.processing.readers.fhir_completeness import Completeness
from heartline.processing.readers.fhir_elements import Entry, entries
from heartline.processing.readers.fhir_index import Indexer, ResourceIndex
from heartline.processing.readers.fhir_resources import TABLES, Resources
from heartline.processing.readers.files import File
from heartline.processing.readers.source import FileNames, Format, Piece, Source

BLOCK_BYTES = 2 << 20
LARGEST_JSON = 256 << 20
ENDING = re.compile(r"\.(ndjson|jsonl?)(\.gz)?$", re.IGNORECASE)
# The names of a bulk export's files, which are safe to show: plain, in HealthLake's folders, or MIMIC's.
_BY_TYPE = re.compile(
    rf"([0-9a-f]+-FHIR_EXPORT-[0-9a-f]+/|[\d_-]+/|fhir/)?(({'|'.join(TABLES)})/)?"
    rf"((\d+[._-])?({'|'.join(TABLES)})[0-9a-f._-]*|Mimic[A-Za-z]+){ENDING.pattern}"
)
# Numbers stay as written, like the cells of a table.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)


class Text(NamedTuple):
    """A line of NDJSON, or a whole JSON file."""

    part: "FileRange"
    offset: int
    data: bytes
    is_line: bool

    def entries(self, completeness: Completeness | None = None) -> list[Entry] | None:
        """None for a torn line. `completeness` is shown what the text holds."""
        try:
            content = _DECODER.decode(self.data.decode().removeprefix("\ufeff")) if self.data.strip() else []
            if completeness:
                completeness.add(content, self.part.label)
            return entries(content)
        except (ValueError, RecursionError):
            if self.is_line:
                return None
            raise InputError(
                f"{self.part.label} is truncated, nested too deeply, or is not UTF-8 JSON. Copy or export it again."
            ) from None


@dataclass(frozen=True)
class FileRange:
    """A whole file, or the lines of an NDJSON file that start after byte `start` and no later than byte `end`."""

    file: File
    number: int
    label: str
    start: int = 0
    end: int | None = None

    def texts(self) -> Iterator[Text]:
        with self.file.text(self.label) as stream:
            position = 0
            if self.start:  # skip to the next line, since the range before this one reads the rest of its last
                position = stream.seek(self.start) + len(stream.readline(LARGEST_JSON))
            line = stream.readline(LARGEST_JSON)
            if self.file.has_ending(".json", ".json.gz") and not self._starts_lines(line, stream):
                parts = [line]
                while sum(map(len, parts)) < LARGEST_JSON and (more := stream.read(BLOCK_BYTES)):
                    parts.append(more)
                yield Text(self, 0, self._within_limit(b"".join(parts)), is_line=False)
                return
            while line and (self.end is None or position <= self.end):
                yield Text(self, position, self._within_limit(line), is_line=True)
                position, line = position + len(line), stream.readline(LARGEST_JSON)

    def _starts_lines(self, line: bytes, rest: Any) -> bool:
        """Whether a `.json` file is really NDJSON, as some tools write: its first line is whole, and more follow."""
        return bool(rest.peek(1).strip() and Text(self, 0, line, is_line=True).entries())

    def _within_limit(self, data: bytes) -> bytes:
        if len(data) >= LARGEST_JSON:
            raise InputError(
                f"{self.label} holds a JSON value of over {LARGEST_JSON >> 20} MiB. Export it as NDJSON, or in parts."
            )
        return data


def find_files(names: list[str]) -> FileNames | None:
    found = list(filter(ENDING.search, names))
    return {"resources": found} if found else None


def open_source(files_by_table: dict[str, list[File]], options: Options) -> Source:
    """Read every file once to index its resources, and plan the second pass, which makes the rows."""
    files, whole = files_by_table["resources"], {}
    for number, file in enumerate(files, 1):
        # Exports often name a file after its patient.
        label = file.name if _BY_TYPE.fullmatch(file.name) else f"JSON file {number} of {len(files)} in name order"
        whole[file] = FileRange(file, number, label)
    paths = {part.label: file.name for file, part in whole.items()}
    indexer, completeness = Indexer(TABLES), Completeness([*TABLES, "Medication"], paths)
    for text in (text for part in whole.values() for text in part.texts()):
        indexer.add(text.entries(completeness) or [], text.part.number, text.offset)
    counts = completeness.checked()
    piece = partial(JsonPiece, index=indexer.index(), options=options)
    pieces: list[Piece] = []
    for run in tables.in_runs(files, BLOCK_BYTES * 4):
        file, first = run[0], whole[run[0]]
        if len(run) == 1 and file.has_ending(".ndjson", ".jsonl") and file.size and file.is_plain:
            ranges = pairwise([*range(0, file.size, tables.PIECE_BYTES), file.size])
            pieces += [piece([FileRange(file, first.number, first.label, a, b)], b - a) for a, b in ranges]
        else:
            pieces.append(piece([whole[each] for each in run], sum(each.size for each in run)))
    return Source(FORMAT, TABLES, pieces, _resolve, counts)


FORMAT = Format(
    name="fhir",
    description="FHIR's .json or .ndjson files",
    open=open_source,
    patients="Patient",
    diagnoses="Condition",
    visits="Encounter",
    find_files=find_files,
    is_last_resort=True,  # exports of every format may have a JSON file beside their tables
)


def _resolve(codings: list[Coding]) -> list[Coding]:
    """Mark a concept's codings as equal in rank, since FHIR's order means nothing. A visit's are of other things."""
    return [
        replace(each, equivalents=each.synonyms) if each.code and each.domain != VISIT else each
        for each in map(with_ingredients, codings)
    ]


@dataclass(frozen=True)
class JsonPiece:
    parts: list[FileRange]
    size: int
    index: ResourceIndex
    options: Options

    @property
    def label(self) -> str:
        return self.parts[0].label

    def blocks(self) -> Iterator[Block]:
        texts, size = [], 0
        for text in (text for part in self.parts for text in part.texts()):
            texts.append(text)
            size += len(text.data)
            if size > BLOCK_BYTES and len(self.parts) == 1:
                yield partial(self._extract, texts)
                texts, size = [], 0
        yield partial(self._extract, texts)

    def _extract(self, texts: list[Text]) -> Extract:
        """The rows of these texts. For messages, each entry of a bundle counts as a line."""
        resources, lines, sizes = Resources(self.index, self.options), 0, {}
        for label, own in groupby(texts, key=lambda text: text.part.label):
            before = lines
            for text in own:
                if (found := text.entries()) is None:
                    resources.add_torn(text.data.decode(errors="replace"), lines + 1)
                else:
                    resources.add(found, (text.part.number, text.offset), lines + 1, numbered=not text.is_line)
                lines += 1 if text.is_line else len(found or [])
            sizes[label] = lines - before
        extract = resources.extract(lines)
        if len(self.parts) > 1:
            extract.mark_files(list(sizes), list(sizes.values()))
        return extract
