"""The findings about values that give an input no number, because of how they are written or of their unit."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from heartline.common import rules
from heartline.common.findings import Finding, at_level, found
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.codings import MEDICINE, Coding
from heartline.processing.records.ingest import Survey
from heartline.processing.records.naming import shared
from heartline.processing.records.numbers import AS_NUMBERS, IN_WORDS, UNCLEAR, forms_by_code
from heartline.processing.records.profile import Profile
from heartline.processing.study import Study

MANY_UNUSED = 0.1  # of an input's values


def on_values(counts: Counts, survey: Survey, study: Study) -> Iterator[Finding]:
    yield from _on_unread_values(counts, survey, study)
    yield from _on_unused_values(survey)


def turned_to_words(counts: Counts, trained: Profile | None) -> dict[str, int]:
    """The values in words of each input that had numbers in training, if their share has grown much since."""
    if not trained or trained.in_words is None:
        return {}
    return {
        code: own[IN_WORDS]
        for code, own in forms_by_code(counts).items()
        if code in trained.units
        and code in trained.value_limits
        and own[IN_WORDS] >= (trained.in_words.get(code, 0) + MANY_UNUSED) * own.total()
    }


def _on_unread_values(counts: Counts, survey: Survey, study: Study) -> Iterator[Finding]:
    """These are seldom a fair sample: only large numbers have a mark for thousands."""
    trained, common = survey.trained, survey.types.common_codes()
    watched = survey.arrivals.watched.names if survey.arrivals else []
    turned, in_words = turned_to_words(counts, trained), Counter[str]()
    for code, own in forms_by_code(counts).items():
        if code not in (trained.units if trained else common):
            continue
        total = own.total()
        if unclear := own[UNCLEAR]:
            finding = found(rules.VALUES_UNCLEAR, code, code=code, unclear=unclear, values=total)
            yield finding if unclear > study.max_set_aside * total else at_level(finding, rules.NOTE)
        if trained and code in watched and turned.get(code, 0) >= MIN_PATIENTS:
            share, usual = round(own[IN_WORDS] / total, 2), (trained.in_words or {}).get(code, 0)
            yield found(rules.VALUES_TURN_TO_WORDS, code, code=code, share=share, usual=usual)
        elif code in turned or min(own[IN_WORDS], own[AS_NUMBERS]) >= MANY_UNUSED * total:
            in_words[code] = own[IN_WORDS]
    if in_words:
        yield found(rules.VALUES_IN_WORDS, inputs=dict(in_words.most_common()))


def _on_unused_values(survey: Survey) -> Iterator[Finding]:
    """The inputs that go without many of their values, and without those of ten patients, for their unit."""
    usable, unused = Counter[str](), defaultdict[str, list[Coding]](list)
    for coding in survey.types.codings:
        own = survey.types.by_coding.get(coding.id)
        # A medicine's number is a dose, whose unit rightly varies.
        if not (own and own.code and own.inputs) or own.fault or own.measurement or own.domain == MEDICINE:
            continue
        if own.factor is not None:
            usable[own.code] += coding.rows
        elif not survey.trained or own.code in survey.trained.units:
            unused[own.code].append(coding)
    common = shared((code, each.patients) for code, codings in unused.items() for each in codings)
    rows = Counter({code: sum(each.rows for each in unused[code]) for code in sorted(common)})
    if many := {code: count for code, count in rows.most_common() if count >= MANY_UNUSED * (count + usable[code])}:
        yield found(rules.VALUES_UNUSED, inputs=many)
