"""The quality report, `quality.json`: what became of every row that was read, and what ingest decided."""

from typing import Any

from heartline.common.errors import HeartlineError
from heartline.processing.build import Question
from heartline.processing.engine.counts import EXAMPLES, Counts
from heartline.processing.features.outcomes import USUAL_CONFIRMATION_DAYS
from heartline.processing.features.vocabulary import CodeChoices
from heartline.processing.readers.source import Source
from heartline.processing.records.ingest import Survey
from heartline.processing.records.reasons import ABSURD

FORMAT_VERSION = 2


def describe_records(source: Source, counts: Counts, survey: Survey) -> dict[str, Any]:
    """The parts of the report that training and scoring share."""
    # FHIR has many kinds of resource, and few exports have them all.
    present = [table for table in source.tables if counts["read", table] or source.format.name != "fhir"]
    tables = {table: _account(table, source, counts) for table in present}
    coverage = survey.coverage
    stays: dict[str, Any] = {name: counts["stays", name] for name in ("stays", "joined", "without_discharge")}
    stays["classes"] = {name: count for (name,), count in sorted(counts.under("stay class").items())}
    absurd = {code: count for (code,), count in sorted(counts.under(ABSURD).items())}
    return {
        "format_version": FORMAT_VERSION,
        "source": source.format.name,
        "data_end": coverage.end.isoformat(),
        "last_day": coverage.end.isoformat(),
        "early_ends": [each._asdict() | {"day": each.day.isoformat()} for each in survey.feeds.early_ends],
        "history_start": coverage.first_day.isoformat(),
        "deaths": counts.total("deaths"),
        "stays": stays,
        "absurd_values": absurd,
        "tables": tables,
    }


def describe_study(
    quality: dict[str, Any], counts: Counts, survey: Survey, question: Question, codes: CodeChoices
) -> dict[str, Any]:
    """`quality` with the parts for training: how follow-up was decided, and how sure the outcome's records are."""
    follow_up, study = survey.follow_up, question.study
    decided = {
        "given": follow_up.is_given,
        "inferred": follow_up.leaving_per_year is not None,
        "periods_end_on_records": follow_up.ends_on_records,
        "leaving_per_year": follow_up.leaving_per_year and round(follow_up.leaving_per_year, 4),
    }
    outcome = {
        name: counts["outcome quality", name] for name in ("patients", "coded_once_though_seen_again", "confirmed")
    }
    outcome["confirm_within_days"] = study.outcome.confirm_within_days or USUAL_CONFIRMATION_DAYS
    return quality | {
        "data_end": survey.feeds.outcomes_end().isoformat(),
        "precursors": list(codes.precursors),
        "code_inputs": {"codes": len(codes.vocabulary), "past_the_cap": codes.past_the_cap},
        "labels_from_file": question.has_labels,
        "follow_up": decided | quality["follow_up"],
        "outcome_quality": outcome if study.outcome.event == "diagnosis" and not question.has_labels else None,
    }


def _account(table: str, source: Source, counts: Counts) -> dict[str, Any]:
    """One table's rows: read, used, not in the study, and set aside. They must add up."""
    set_aside: dict[str, int] = {}
    origins: dict[str, list[int]] = {}
    for (name, reason), count in sorted(counts.under("set aside", table).items(), key=lambda item: item[0][1]):
        set_aside[reason] = set_aside.get(reason, 0) + count
        origins.setdefault(reason, []).extend(counts.origins.get(("set aside", table, name, reason), []))
    read, used, others = (counts[what, table] for what in ("read", "used", "not in study"))
    if read != used + others + sum(set_aside.values()):
        raise HeartlineError(f"The rows of {table} do not add up, which is a fault in Heartline. Please report it.")
    noted = {words: count for (words,), count in counts.under("noted", table).items()}
    if unclear := counts["unclear sex", table]:
        noted["sex not understood, left unknown"] = unclear
    return {
        "read": read,
        "used": used,
        "not_in_study": others,
        "set_aside": set_aside,
        "examples": {
            reason: [source.locate(origin, counts) for origin in sorted(found)[:EXAMPLES]]
            for reason, found in origins.items()
        },
        "noted": dict(sorted(noted.items())),
    }
