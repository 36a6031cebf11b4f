"""A study's question and its settings in words."""

from heartline.processing.study import Study
from heartline.processing.study.schema import ANY_SYSTEM, Concept, Measurement

MOST_LISTED = 40
SO_FAR = "without the outcome so far"


def question_in_words(study: Study, labels_from_file: bool = False) -> dict[str, str]:
    words = _of_the_outcome(study)
    if not labels_from_file:
        return words
    # The study's outcome and horizon play no part then, and may be just the defaults.
    return words | {
        "sentence": "How likely is it that the index file's label is true, for a patient on a date that it lists?",
        "title": "Risk of the index file's label",
        "predicts": "The label that the index file gives. Its outcome and its horizon are that file's.",
        "for": words["for"].replace(f", {SO_FAR}", ""),
    }


def _of_the_outcome(study: Study) -> dict[str, str]:
    outcome, population = study.outcome, study.population
    name = outcome.name.replace("_", " ")
    what = {
        "diagnosis": f"A first {'confirmed ' * bool(outcome.confirm_within_days)}record of {name}",
        "admission": "The next inpatient stay" + f" with a code of {name}" * outcome.has_codes,
        "death": "Death",
    }[outcome.event]
    ages = f"{study.min_age} or more" if population.max_age is None else f"{study.min_age} to {population.max_age}"
    who = [
        "Living patients" + f" aged {ages}" * bool(study.min_age or population.max_age is not None),
        *(f"with {each}" for each in population.require),
        *(f"without {each}" for each in population.exclude),
        *[SO_FAR] * (outcome.event == "diagnosis"),
        *[f"with at least {study.min_history_days} days of history"] * bool(study.min_history_days),
    ]
    what_happens = {
        "diagnosis": f"be diagnosed with {name}",
        "admission": "be admitted to hospital" + f" with {name}" * outcome.has_codes,
        "death": "die",
    }[outcome.event]
    having = "".join(f" with {each}" for each in population.require[:1]) + "".join(
        f" and {each}" for each in population.require[1:]
    )
    when = study.index.kind.occasion
    span = f"within {study.horizon} of {when}" if when else f"within the next {study.horizon}"
    aged = f" aged {ages}" * bool(study.min_age or population.max_age is not None)
    return {
        "sentence": f"How likely is a patient{aged}{having} to {what_happens} {span}?".replace("_", " "),
        "title": f"{study.horizon.removesuffix('s').replace(' ', '-')} risk of {name}",
        "index_date": study.index.kind.dates,
        "predicts": f"{what} within {study.horizon} of the index date."
        + " Death before it counts as no outcome." * (outcome.event != "death"),
        "for": ", ".join(who) + ".",
    }


def study_in_words(study: Study, labels_from_file: bool = False) -> dict[str, str]:
    """A line for each part of the study. A custom step's own text stays out: it could name patients to exclude."""
    question, inputs = question_in_words(study, labels_from_file), study.inputs
    confirmed = study.outcome.confirm_within_days
    windows = " and ".join(f"{days:,}" for days in inputs.windows_days)
    lines = {
        "Patients": question["for"],
        "Predictions are made on": question["index_date"].capitalize() + ".",
        "Index codes": _codes(study.index),
        "Outcome": question["predicts"],
        "Its codes": "" if labels_from_file else _codes(study.outcome),
        "Confirmation": f"An inpatient record, or a second one within {confirmed} days." * bool(confirmed),
        "Early outcomes": f"Those in the first {study.gap_days} days are left out." * bool(study.gap_days),
        "Follow-up": "As the records give it, or else "
        + ("inferred from when each patient was seen." if study.infer_follow_up else "to the data's end."),
        "Inputs from other codes": f"From up to {inputs.max_codes:,} codes that {inputs.min_patients} or more patients "
        f"have, over the whole history{f' and the last {windows} days' * bool(windows)}."
        if inputs.all_codes
        else "None.",
        **{f"Measurement: {name}": _measured(each) for name, each in list(study.measurements.items())[:MOST_LISTED]},
        **{f"Condition: {name}": _codes(each) for name, each in list(study.conditions.items())[:MOST_LISTED]},
        "Others": "The model file lists them." * (max(len(study.measurements), len(study.conditions)) > MOST_LISTED),
        "Custom steps": "; ".join(step.name for step in study.steps),
        "Scores to compare with": "; ".join(study.comparators),
    }
    return {title.replace("_", " "): words for title, words in lines.items() if words}


def _measured(measurement: Measurement) -> str:
    low, high = measurement.plausible
    return f"{_codes(measurement)}. In {measurement.unit}, from {low:g} to {high:g}."


def _codes(concept: Concept) -> str:
    systems = {"" if system == ANY_SYSTEM else f"{system.upper()} ": codes for system, codes in concept.codes.items()}
    return "; ".join(
        system + ", ".join(codes) for system, codes in (systems | {"Local ": concept.local_codes}).items() if codes
    )
