"""Finding codes whose description sounds like the outcome, though the study does not list them."""

from heartline.processing.readers.codings import CONDITION, OBSERVATION
from heartline.processing.records.event_types import EventTypes, input_name
from heartline.processing.records.free_text import outcome_phrases, reads_like
from heartline.processing.records.naming import is_standard, shared
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

LIKE_THE_OUTCOME = "like the outcome"  # they are counted under this, where their descriptions are left behind
_RARE = "local codes that too few patients have to be named"


def like_the_outcome(types: EventTypes, study: Study) -> list[str]:
    """The unlisted codes whose description has all the words of the outcome's name, or of its commonest code's."""
    if study.outcome.event != "diagnosis":
        return []
    diagnoses = [each for each in types.codings if each.domain in (CONDITION, OBSERVATION)]
    counted = {each.id: each for each in diagnoses if OUTCOME in types.matches[each.id].names}
    phrases = outcome_phrases(study, counted.values())
    alike = [
        each
        for each in diagnoses
        if each.id not in counted and not each.fault and reads_like(f"{each.description}; {each.search_text}", phrases)
    ]
    # A code that few patients have could be a note in the wrong column.
    common = shared((input_name(each, study), each.patients) for each in diagnoses)
    names = filter(None, (input_name(each, study) for each in alike))
    return sorted({name if name in common or is_standard(name) else _RARE for name in names})
