"""The groups of diagnoses from which the Charlson, Elixhauser and LACE scores are added up."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Comorbidity:
    codes: dict[str, list[str]]  # patterns, by revision of ICD
    points: dict[str, int]  # by score
    unless: str | None  # the graver group, which takes its place


@cache
def _all_groups() -> dict[str, Comorbidity]:
    indexes = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    # The + keeps these names apart from those of the study's own conditions.
    return {
        f"+{index} {name}": Comorbidity(
            {revision: _patterns(group[revision]) for revision in ("icd9", "icd10")},
            group["points"],
            f"+{index} {group['unless']}" if "unless" in group else None,
        )
        for index, groups in indexes.items()
        for name, group in groups.items()
    }


def _patterns(codes: str) -> list[str]:
    """A pattern for each code.

    >>> _patterns("I43 I425-I427")
    ['I43*', 'I425*', 'I426*', 'I427*']
    """
    patterns = []
    for each in codes.split():
        first, _, last = each.partition("-")
        letter = first[0] if first[0].isalpha() else ""
        first, last = first.removeprefix(letter), (last or first).removeprefix(letter)
        patterns += [f"{letter}{number:0{len(first)}}*" for number in range(int(first), int(last) + 1)]
    return patterns


def groups_of(scores: Collection[str]) -> dict[str, Comorbidity]:
    """The groups that count in any of these scores, by name."""
    return {name: group for name, group in _all_groups().items() if group.points.keys() & scores} if scores else {}


def points(score: str, having: Collection[str]) -> int:
    """The points of a patient who has these groups.

    >>> points("charlson", ["+charlson cancer", "+charlson metastatic_cancer", "+charlson dementia"])
    7
    """
    groups = groups_of([score])
    return sum(group.points[score] for name, group in groups.items() if name in having and group.unless not in having)
