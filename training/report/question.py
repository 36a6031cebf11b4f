"""A study's question and settings as sentences, for the report's title, model card and table of the study."""

import re
from collections.abc import Iterator

from heartline.common.text import listed
from heartline.processing.study import Study, load_study
from heartline.processing.study.sections import ANY_SYSTEM, Concept, Measurement, Outcome
from heartline.processing.study.table import TableSettings

MOST_LISTED, MOST_CODES = 40, 20
SO_FAR = "without the outcome so far"


def question_in_words(study: Study, labels_from_file: bool = False) -> dict[str, str]:
    """The question as a `sentence` and a `title`, what it `predicts`, whom it is `for`, and on which `index_date`.

    Records add their `follow_up` and `other_codes`, and a table the columns that are `ignored`.
    """
    if study.table:
        return _table_question(study, study.table)
    words = _records_question(study)
    if not labels_from_file:
        return words
    # The study's horizon plays no part then, and its outcome names the label only if the user has changed it.
    name = study.outcome.name.replace("_", " ")
    if study.outcome.name == load_study().outcome.name:
        name = "the labelled outcome"
    return words | {
        "sentence": f"How likely is {name}, for a patient on a date that the index file lists?",
        "title": f"Risk of {name}",
        "predicts": f"{name[0].upper()}{name[1:]}, as the index file gives it. The horizon is that file's too.",
        "for": words["for"].replace(f", {SO_FAR}", ""),
    }


def about_in_words(study: Study) -> dict[str, str]:
    titles = {"Owner": study.about.owner, "Intended use": study.about.intended_use, "Action": study.about.action}
    return {title: words for title, words in titles.items() if words}


def _where(study: Study) -> str:
    """The population's SQL, unless it has a text or a long number, which could be a patient's id."""
    where = " ".join((study.population.where or "").split())
    return "the study's `where` holds" if re.search(r"'|\d{4}|patient_id", re.sub('"[^"]*"', "", where)) else where


def _table_question(study: Study, table: TableSettings) -> dict[str, str]:
    name = study.outcome.name.replace("_", " ")
    # A column's name, such as "readmitted", seldom reads as a noun.
    name = f'"{name}"' if study.outcome.name in (table.label, table.event) else name
    span = f" within {study.horizon}" if study.has_horizon else ""
    where = f" where {_where(study)}" if study.population.where else ""
    value = f" is {' or '.join(table.positive)}" if table.positive else " says so"
    predicts = f"{name[0].upper()}{name[1:]}{span}: the column {table.label or table.event}{value}."
    if table.days:
        predicts += f" The column {table.days} gives the days until then, or until follow-up ended."
    if table.death:
        predicts += " Death before it counts as no outcome."
    return {
        "sentence": f"What is the risk of {name}{span}, for a row of the table{where}?",
        "title": f"Risk of {name}{span}",
        "index_date": "each row of the table",
        "predicts": predicts,
        "for": f"Patients like those in the table{where}.",
        "ignored": ", ".join(table.ignore),
    }


def _events_in_words(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Each of the outcome's events as a noun, and as what happens to a patient."""
    name = outcome.name.replace("_", " ")
    name = name.removesuffix(" or death") if outcome.or_events else name
    for event in outcome.events:
        if event == "diagnosis":
            confirmed = "confirmed " if outcome.confirm_within_days else ""
            yield f"a first {confirmed}record of {name}", f"be diagnosed with {name}"
        elif event == "death":
            yield "death", "die"
        elif outcome.has_codes:
            yield f"the next inpatient stay with a code of {name}", f"be admitted to hospital with {name}"
        else:
            yield "the next inpatient stay", "be admitted to hospital"


def _records_question(study: Study) -> dict[str, str]:
    outcome, population = study.outcome, study.population
    name = outcome.name.replace("_", " ")
    what, what_happens = (" or ".join(words) for words in zip(*_events_in_words(outcome), strict=True))
    first = ", whichever comes first," if outcome.or_events else ""
    if population.max_age is not None:
        aged = f" aged {study.min_age} to {population.max_age}"
    else:
        aged = f" aged {study.min_age} or more" if study.min_age else ""
    who = [f"Living patients{aged}"]
    who += [f"with {each}" for each in population.require] + [f"without {each}" for each in population.exclude]
    if population.where:
        who.append(f"where {_where(study)}")
    if outcome.event == "diagnosis":
        who.append(SO_FAR)
    if study.min_history_days:
        who.append(f"with at least {study.min_history_days} days of history")
    having = f" with {' and '.join(population.require)}" if population.require else ""
    where = f", if {_where(study)}" if population.where else ""
    when = study.index.kind.occasion
    span = f"within {study.horizon} of {when}" if when else f"within the next {study.horizon}"
    competing = "" if "death" in outcome.events else " Death before it counts as no outcome."
    return {
        "sentence": f"How likely is a patient{aged}{having} to {what_happens} {span}".replace("_", " ") + f"{where}?",
        "title": f"{study.horizon.removesuffix('s').replace(' ', '-')} risk of {name}",
        "index_date": study.index.kind.dates,
        "predicts": f"{what[0].upper()}{what[1:]}{first} within {study.horizon} of the index date.{competing}",
        "for": ", ".join(who) + ".",
        "follow_up": "As the records give it, or else "
        + ("inferred from when each patient was seen." if study.infer_follow_up else "to the data's end."),
        "other_codes": _other_codes(study),
    }


def study_in_words(study: Study, labels_from_file: bool = False) -> dict[str, str]:
    """A line for each part of the study. A custom step's own text stays out: it could name patients to exclude."""
    question, confirmed = question_in_words(study, labels_from_file), study.outcome.confirm_within_days
    is_long = max(len(study.measurements), len(study.conditions)) > MOST_LISTED
    lines = {
        "Name": study.question_name,
        "Patients": question["for"],
        "Predictions are made on": question["index_date"].capitalize() + ".",
        "Index codes": _codes(study.index),
        "Outcome": question["predicts"],
        "Its codes": "" if labels_from_file else _codes(study.outcome),
        "Confirmation": f"An inpatient record, or a second one within {confirmed} days." if confirmed else "",
        "Early outcomes": f"Those in the first {study.gap_days} days are left out." if study.gap_days else "",
        "Follow-up": question.get("follow_up"),
        "Inputs from other codes": question.get("other_codes"),
        **{f"Measurement: {name}": _measured(each) for name, each in list(study.measurements.items())[:MOST_LISTED]},
        **{f"Condition: {name}": _codes(each) for name, each in list(study.conditions.items())[:MOST_LISTED]},
        "Others": "The model file lists them." if is_long else "",
        "Views": "; ".join(study.views),
        "Custom steps": "; ".join(step.name for step in study.steps),
        "Comparators": "; ".join(study.comparators),
        "Ignored columns": question.get("ignored"),
    }
    return {title.replace("_", " "): words for title, words in lines.items() if words}


def _other_codes(study: Study) -> str:
    inputs = study.inputs
    if not inputs.all_codes:
        return "None."
    spans = ["the whole history"]
    if inputs.chooses_windows:
        spans.append("windows that suit its length")
    elif inputs.windows_days:
        spans.append(f"the last {' and '.join(f'{days:,g}' for days in inputs.windows_days)} days")
    codes = f"up to {inputs.max_codes:,} codes that {inputs.min_patients} or more patients have"
    return f"From {codes}, over {' and '.join(spans)}."


def _measured(measurement: Measurement) -> str:
    low, high = measurement.plausible
    return f"{_codes(measurement)}. In {measurement.unit}, from {low:g} to {high:g}."


def _codes(concept: Concept) -> str:
    systems = {"" if system == ANY_SYSTEM else f"{system.upper()} ": codes for system, codes in concept.codes.items()}
    systems["Local "] = concept.local_codes
    return "; ".join(system + listed(codes, MOST_CODES) for system, codes in systems.items() if codes)
