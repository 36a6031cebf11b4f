"""Reading staged records: the Parquet files and manifest that `heartline run` uploads in place of the originals."""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import partial

import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.codings import Coding
from heartline.processing.readers.extract import TABLES, Block, Extract
from heartline.processing.readers.files import File
from heartline.processing.readers.source import Piece, Source, known_formats
from heartline.processing.readers.tables import PARQUET_ROWS, open_parquet, row_group_runs

FORMAT_VERSION = 4
MANIFEST = "heartline-staged.json"
FILES = {MANIFEST, *(f"{table}.parquet" for table in TABLES)}


def manifest_text(source: Source, codings: list[Coding], counts: Counts, study_digest: str) -> str:
    return json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "study": study_digest,
            "source": source.format.name,
            "tables": source.tables,
            "labels": source.labels,
            "counts": sorted(counts.numbers.items(), key=repr),
            "codings": [astuple(coding) for coding in codings],
        }
    )


def open_staged(files: dict[str, File], study_digest: str) -> Source:
    try:
        with files[MANIFEST].open() as stream:
            manifest = json.loads(stream.read())
        format = known_formats()[manifest["source"]]
        current = (manifest["format_version"], manifest["study"]) == (FORMAT_VERSION, study_digest)
    except (ValueError, KeyError, TypeError, RecursionError):
        current = False
    if not current or set(files) != FILES:
        raise InputError("These records were staged for another study or release, or in part. Use the original files.")
    counts = Counts()
    for key, count in manifest["counts"]:
        counts.add(*key, count=count)
    pieces: list[Piece] = []
    for table in TABLES:
        file = files[f"{table}.parquet"]
        with open_parquet(file) as parquet:
            pieces += [StagedPiece(file, table, groups, size) for groups, size in row_group_runs(parquet)]
    codings = [Coding(*fields) for fields in manifest["codings"]]
    return Source(format, manifest["tables"], pieces, lambda _: codings, counts, manifest["labels"])


@dataclass(frozen=True)
class StagedPiece:
    file: File
    label: str
    groups: list[int]
    size: int

    def blocks(self) -> Iterator[Block]:
        with open_parquet(self.file) as parquet:
            for batch in parquet.iter_batches(PARQUET_ROWS, self.groups):
                yield partial(Extract, {self.label: pa.Table.from_batches([batch])})
