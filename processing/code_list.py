"""The `codes` command's table: each code in the records, how many patients have it, and how the study uses it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.notation import is_null
from heartline.processing.readers.codings import Coding
from heartline.processing.readers.scan import scan
from heartline.processing.readers.source import Source
from heartline.processing.records import units
from heartline.processing.records.codes import ENDS
from heartline.processing.records.event_types import EventTypes, find_event_types, input_name
from heartline.processing.records.loading import list_codings, merge_codings, with_hashes
from heartline.processing.records.lookalikes import like_the_outcome
from heartline.processing.records.naming import is_standard
from heartline.processing.sources import Data, open_source
from heartline.processing.study import Study
from heartline.processing.study.index_kinds import INDEX
from heartline.processing.study.sections import OUTCOME

COLUMNS = ["code", "description", "domain", "units", "patients", "use"]
_BUT_FOR_A_UNIT = "(but for an unknown unit)"


def list_codes(data: Data, study: Study, words: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each code whose name, description or use has all the `words`, those with the most patients first.

    `patients` is null below ten. Text that so few patients share could be a clinician's note, so three things are then
    left out: a description, an unknown unit, and a code that is neither listed in the study nor shaped like a standard
    code. `attrs["withheld"]` counts those codes.
    """
    source = open_source(data, study, every_code=True)
    if source.is_staged:
        raise InputError("Staged records have lost their descriptions. Name the folder of the original files.")
    with open_shard() as shard:
        seen, codings = _read(shard, source)
        by_name: dict[str, list[Coding]] = defaultdict(list)
        types = find_event_types(codings, study)
        for coding in types.codings:
            by_name[input_name(coding, study) or ""].append(coding)
        patients = _count_patients(shard, seen, by_name)
    alike = like_the_outcome(types, study)
    wanted = [word.lower() for each in words for word in each.split()]
    rows, withheld = [], 0
    for name, own in by_name.items():
        uses = _uses(own, types, study)
        count = patients[name, "all", ""]
        use = ", ".join(uses) or _unlisted_use(name in alike, count, study)
        if any(types.by_coding[each.id].is_excluded for each in own if each.id in types.by_coding):
            use = ", ".join([*uses, "excluded from inputs"])
        written_as = (f"{each.code} {each.description} {each.search_text}" for each in own)
        text = " ".join([name, name.replace(".", ""), use, *written_as])
        if not name or not all(word in text.lower() for word in wanted):
            continue
        if count < MIN_PATIENTS and not is_standard(name) and not _is_listed_itself(own, types):
            withheld += 1
            continue
        # OMOP and MEDS take descriptions from a vocabulary, and the other formats from the patients' own rows.
        texts = [(patients[name, "description", each.description], each.description) for each in own]
        shared = [each for each in texts if each[0] >= MIN_PATIENTS or source.format.name in ("omop", "meds")]
        written = sorted({each.unit.strip() for each in own if not is_null(each.unit)})
        known = (unit for unit in written if units.is_known(unit) or patients[name, "unit", unit] >= MIN_PATIENTS)
        shown = sorted(set(map(units.spelt, known)))
        domain = max(own, key=lambda each: each.rows).domain
        description = max(shared, default=(0, ""))[1]
        rows.append((name, description, domain, ", ".join(shown), count if count >= MIN_PATIENTS else None, use))
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"patients": "Int64"})
    table = table.sort_values(["patients", "code"], ascending=[False, True], ignore_index=True)
    table.attrs["withheld"] = withheld
    return table


def _read(shard: Shard, source: Source) -> tuple[Table, list[Coding]]:
    """A table of which patients have each coding and description, and the codings themselves."""
    seen, lines = shard.make("SELECT 0::UBIGINT AS coding, '' AS description, 0::UBIGINT AS patient LIMIT 0"), []
    for table, rows in scan(source, Counts()):
        if table == "events":
            rows = with_hashes(shard, rows)
            lines += list_codings(shard, rows)
            shard.run(
                f"INSERT INTO {seen.name} SELECT DISTINCT coding, trim(description), patient FROM rows", rows=rows
            )
    return seen, source.resolve_codings(merge_codings(lines))


def _count_patients(shard: Shard, seen: Table, by_name: dict[str, list[Coding]]) -> Counter[tuple[str, str, str]]:
    """The patients who have each code: all of them, and those with each of its units and descriptions."""
    names = shard.make_from(
        {"coding": "UBIGINT", "name": "VARCHAR", "unit": "VARCHAR"},
        [(each.id, name, each.unit.strip()) for name, codings in by_name.items() for each in codings],
    )
    counts = Counter[tuple[str, str, str]]()
    for what, column in {"all": "''", "unit": "unit", "description": "description"}.items():
        query = f"SELECT name, {column}, count(DISTINCT patient) FROM seen JOIN names USING (coding) GROUP BY ALL"
        counts.update({(name, what, text): count for name, text, count in shard.run(query, seen=seen, names=names)})
    return counts


def _uses(codings: list[Coding], types: EventTypes, study: Study) -> list[str]:
    uses = set()
    for coding in codings:
        for name in types.matches[coding.id].names:
            use = {OUTCOME: "the outcome", INDEX: "index date"}.get(name, f"has_{name}")
            if name in study.measurements:
                use = f"{name} {_BUT_FOR_A_UNIT}" if types.by_coding[coding.id].factor is None else name
            elif name.startswith(ENDS):
                use = f"ends has_{name.removeprefix(ENDS)}"
            is_answer = coding.answer and name.removeprefix(ENDS) in study.conditions
            is_translated = name in types.matches[coding.id].by_counterpart
            uses.add(f"{use} (by its answer)" if is_answer else f"{use} (by a counterpart)" if is_translated else use)
    return sorted(use for use in uses if f"{use} {_BUT_FOR_A_UNIT}" not in uses)


def _is_listed_itself(codings: list[Coding], types: EventTypes) -> bool:
    return any(each.code == coding.code for coding in codings for each in types.matches[coding.id].listed)


def _unlisted_use(is_alike: bool, patients: int, study: Study) -> str:
    if is_alike:
        return "not listed, but like the outcome"
    # Below ten patients, saying that a code could be an input would reveal a small count.
    could_be_input = study.inputs.all_codes and patients >= max(study.inputs.min_patients, MIN_PATIENTS)
    return "possible input" if could_be_input else "not listed"
