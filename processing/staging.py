"""Preparing a local folder for upload, so that only what the study can use leaves this machine."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from heartline.processing.engine.counts import summed
from heartline.processing.engine.shard import open_shard
from heartline.processing.output.files import whole_files
from heartline.processing.readers.codings import DISCHARGE, INPATIENT, Code, Coding, joined, split
from heartline.processing.readers.extract import UNDATED
from heartline.processing.readers.staged import MANIFEST, manifest_text
from heartline.processing.records.codes import Matcher
from heartline.processing.records.conventions import DATE_COLUMNS
from heartline.processing.records.loading import load
from heartline.processing.records.lookalikes import like_the_outcome
from heartline.processing.records.meanings import Meanings, find_meanings, input_name, private_units
from heartline.processing.sources import open_source, staging_digest
from heartline.processing.study import Study

# An event that is of no use stays only if its date may show the column's order. Text in a value could be a note.
_EVENTS = """SELECT events.* REPLACE (CASE
        WHEN needs_value IS NOT true OR value IS NULL OR value = '' THEN NULL
        WHEN could_be_number(value) AND try_cast(value AS DOUBLE) IS NOT NULL THEN value
        WHEN strlen(value) > 4 AND NOT could_be_number(value) AND NOT suffix(value, ' ') THEN 'text'
        WHEN given(value) IS NULL THEN NULL
        WHEN NOT could_be_number(value) THEN 'text'
        WHEN odd_number(without_limit(digits(value)), '.') IS NOT NULL
            OR could_be_thousands(without_limit(digits(value))) THEN value
        ELSE 'text' END AS value)
    FROM events LEFT JOIN needed USING (coding) WHERE needed.coding IS NOT NULL OR time IS NOT NULL"""
_NO_DATES = """SELECT text FROM (
        SELECT text, date_words(given(text)) AS words
        FROM ({cells})
        WHERE NOT is_iso(text) AND given(text) <> $undated)
    WHERE first_day(words, true) IS NULL AND first_day(words, false) IS NULL"""


def stage(data: Path, out: Path, study: Study) -> None:
    """Write files from which Process builds the same table and counts as from `data`."""
    source = open_source(data, study)
    with open_shard() as shard, whole_files(out) as draft:
        written, codings, read = load(shard, source)
        counts = summed([source.counts, read])
        meanings = find_meanings(codings, study, {})
        needed = shard.make_from(
            {"coding": "UBIGINT", "needs_value": "BOOLEAN"},
            [(each.coding, study.inputs.all_codes or bool(each.measurement)) for each in meanings.by_coding.values()],
        )
        cells = [f"SELECT {role} AS text FROM {name}" for name, roles in DATE_COLUMNS.items() for role in roles]
        no_dates = shard.make(_NO_DATES.format(cells=" UNION ".join(cells)), **vars(written), undated=UNDATED)
        for name, table in vars(written).items():
            query = _EVENTS if name == "events" else f"FROM {name}"
            if dates := [
                f"if({role} IN (FROM no_dates), 'text', {role}) AS {role}" for role in DATE_COLUMNS.get(name, ())
            ]:
                query = f"SELECT * REPLACE ({', '.join(dates)}) FROM ({query})"
            given = {name: table, "needed": needed, "no_dates": no_dates}
            shard.write(query, draft / f"{name}.parquet", "COMPRESSION lz4", **given)
        for code in like_the_outcome(meanings, study):  # the descriptions that show this stay behind
            counts.add("like the outcome", code)
        manifest = manifest_text(source, _without_text(meanings, study), counts, staging_digest(study))
        (draft / MANIFEST).write_text(manifest, encoding="utf-8")


def _without_text(meanings: Meanings, study: Study) -> list[Coding]:
    """The codings without what could be a note or a document's number: all that is neither listed nor shared."""
    matcher = Matcher(study)
    patients: dict[str | None, set[int]] = defaultdict(set)
    for coding in meanings.codings:
        patients[input_name(coding)] |= set(coding.patients)
    stand_ins = {name: f"withheld {n}" for n, name in enumerate(patients) if name}
    private = {unit: f"withheld {n}" for n, unit in enumerate(sorted(private_units(meanings.codings)))}

    def listed(codes: list[Code]) -> str:
        parts = (
            (system, [code] if (system, code) in (INPATIENT, DISCHARGE) else matcher.listed_parts(code))
            for system, code in codes
        )
        return joined((system, code) for system, found in parts for code in found)

    def stripped(coding: Coding) -> Coding:
        name = input_name(coding)
        is_shared = coding.id in meanings.by_coding and len(patients[name]) > 1
        coding = replace(coding, answer=listed(split(coding.answer)), wording="")
        meaning = meanings.by_coding.get(coding.id)
        # A private unit stays only if values are converted from it, which shows it to be a unit.
        if coding.unit in private and not (meaning and meaning.unit and meaning.factor):
            coding = replace(coding, unit=private[coding.unit])
        if not name or is_shared or matcher.listed_parts(coding.code) == [coding.code]:
            return replace(coding, synonyms=listed(split(coding.synonyms)))
        return replace(coding, system="", code=stand_ins[name], synonyms=listed(coding.codes), description="")

    return [stripped(coding) for coding in meanings.codings]
