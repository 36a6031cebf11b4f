"""Findings: what Heartline decided, mended or could not mend. They are data, and are put into words last."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from string import Formatter
from typing import Any

from heartline.common.rules import ALARM, CAUTION, NOTE, RULES, Level, Rule
from heartline.common.text import listed

_GRAVEST_FIRST = (ALARM, CAUTION, NOTE)
_MOST_LISTED = 12


@dataclass(frozen=True)
class Finding:
    """One application of a rule.

    Attributes:
        id: Its rule and its subject, such as `feed-stops:reading:2021-03`. A study's `accept` takes this.
        level: "note", "caution" or "alarm".
        data: Its numbers, dates and names.
        on_screen: Whether a command prints it. The report and the JSON files hold every finding.
        accepted: Whether it is an alarm that the user has accepted, which makes it a caution.

    >>> finding = heartline.open_run().review().findings[-1]
    >>> finding.level, finding.message.endswith(".")
    ('note', True)
    """

    id: str
    level: Level
    data: Mapping[str, Any] = field(default_factory=dict)
    on_screen: bool = True
    accepted: bool = False
    # The ids that the same fault may have had in an earlier export, where its first day was estimated otherwise.
    _earlier_ids: tuple[str, ...] = ()
    # The words of a finding that was read from a file, since the release that wrote it may have had other rules.
    _stored_message: str | None = None

    @property
    def rule(self) -> str:
        """The name of its rule, which is the first part of its id."""
        return self.id.partition(":")[0]

    @property
    def message(self) -> str:
        """What was found, and what to do about it."""
        return self._stored_message or in_words(self)


def found(rule: Rule, *subject: object, **data: Any) -> Finding:
    """A finding of this rule. `data` has a value for each field in the rule's sentences."""
    plain = json.loads(json.dumps(data, default=str))  # as it would be read back, with its dates as text
    return Finding(id_of(rule, *subject), rule.level, plain, rule.on_screen)


def id_of(rule: Rule, *subject: object) -> str:
    return ":".join([rule.name, *map(str, subject)])


def with_earlier_ids(finding: Finding, ids: Iterable[str]) -> Finding:
    return replace(finding, _earlier_ids=tuple(ids))


def at_level(finding: Finding, level: Level) -> Finding:
    """The finding, where its circumstances make it less grave than its rule. A note of this kind needs no action."""
    return replace(finding, level=level, on_screen=level != NOTE)


def named_in(finding: Finding, ids: Collection[str]) -> str | None:
    """The id under which this finding is among `ids`, if it is."""
    return next((each for each in (finding.id, *finding._earlier_ids) if each in ids), None)


def settled(findings: Iterable[Finding], accept: Collection[str] = ()) -> list[Finding]:
    """The findings, the gravest first, with each alarm that the user has accepted as a caution."""
    kept: dict[str, Finding] = {}
    for finding in findings:
        if finding.level == ALARM and (accepted := named_in(finding, set(accept) - kept.keys())):
            finding = replace(finding, id=accepted, level=CAUTION, accepted=True)
        kept.setdefault(finding.id, finding)
    return sorted(kept.values(), key=lambda finding: _GRAVEST_FIRST.index(finding.level))


def alarms_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == ALARM]


def as_json(findings: Iterable[Finding]) -> dict[str, list[Any]]:
    """The keys of a JSON report that hold its findings."""
    findings = list(findings)
    return {
        "findings": [as_entry(finding) for finding in findings],
        "alarms": [finding.message for finding in alarms_among(findings)],
        "warnings": [finding.message for finding in findings if finding.on_screen and finding.level != ALARM],
    }


def as_entry(finding: Finding) -> dict[str, Any]:
    keys = ("id", "level", "message", "data", "on_screen", "accepted")
    return {key: getattr(finding, key) for key in keys}


def from_entry(entry: Mapping[str, Any]) -> Finding:
    kept = {key: entry[key] for key in ("id", "level", "data", "on_screen", "accepted")}
    return Finding(**kept, _stored_message=entry["message"])


def findings_in(report: Mapping[str, Any]) -> list[Finding]:
    """The findings of a JSON report. One of an earlier release has only their messages, which count as notes."""
    if report.get("findings"):
        return [from_entry(entry) for entry in report["findings"]]
    messages = report.get("warnings") or report.get("notes") or []
    return [Finding(f"note:{number}", NOTE, _stored_message=words) for number, words in enumerate(messages, 1)]


def in_words(finding: Finding, count: Callable[[int], str] = "{:,}".format) -> str:
    """A finding's message. `count` writes each number of patients or records, which a report must not give exactly."""
    if finding.rule not in RULES:
        return finding._stored_message or ""
    wording, sentences = _Wording(count), []
    for sentence in RULES[finding.rule].sentences:
        values = [finding.data[name] for _, name, _, _ in wording.parse(sentence) if name]
        if all(value is not None and value is not False and value not in ([], {}) for value in values):
            sentences.append(wording.vformat(sentence, (), finding.data))
    return " ".join(sentences)


class _Wording(Formatter):
    """Python's format strings, with the forms that the package `rules` describes."""

    def __init__(self, count: Callable[[int], str]) -> None:
        self._count = count

    def format_field(self, value: Any, form: str) -> str:
        match form:
            case "count":
                return self._count(value)
            case "counts":
                return listed((f"{name}: {self._count(count)}" for name, count in value.items()), _MOST_LISTED, "; ")
            case "list":
                return listed(value, _MOST_LISTED)
            case "titles":  # which may have commas of their own
                return listed(value, _MOST_LISTED, "; ")
            case "groups":
                return listed((f"{listed(names)} ({group})" for group, names in value.items()), _MOST_LISTED, "; ")
            case "if":
                return ""
            case _:
                return format(value, form)
