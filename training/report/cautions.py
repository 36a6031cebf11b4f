"""The findings about a model and its test: what could make an evaluation or a list of scores mislead its reader."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from heartline.common import rules
from heartline.common.findings import Finding, findings_in, found
from heartline.common.rules import Rule
from heartline.training.report.verdict import estimate, suspected_leaks

ENOUGH_OUTCOMES = 100  # the usual least number for validating a risk model (Vergouwe and others, 2005)
# A model fails a subgroup if observed/expected is off by over this factor, or AUROC or specificity is under these.
MISCALIBRATED, POOR_AUC, POOR_SPECIFICITY = 1.25, 0.6, 0.2
MANY_CODED_ONCE = 0.2  # of the patients with the outcome


def all_findings(evaluation: dict[str, Any], quality: dict[str, Any], analysis: dict[str, Any] | None) -> list[Finding]:
    """The findings of an evaluation and of its records. The arguments are the JSON files of those names.

    They are worked out from the other keys if `evaluation` has none yet, or is of a release that stored none.
    """
    if "findings" in evaluation:
        return findings_in(evaluation)
    return [*_on_the_test(evaluation, analysis), *_on_the_labels(evaluation, quality), *findings_in(quality)]


def _on_the_test(evaluation: dict[str, Any], analysis: dict[str, Any] | None) -> Iterator[Finding]:
    yield from unrecorded(evaluation.get("absent_codes", []))
    for result in suspected_leaks(analysis):
        yield found(rules.LEAK, result["column"], column=result["column"], evidence=result["leak"])
    if evaluation.get("survivors_only"):
        yield found(rules.SURVIVORS_ONLY)
    if days := evaluation.get("shorter_horizon_days"):
        yield found(rules.SHORTER_HORIZON, days=days)
    if days := evaluation.get("days_so_far"):
        yield found(rules.HORIZON_NOT_PASSED, days=days)
    if evaluation.get("issued_after_index"):
        yield found(rules.ISSUED_AFTER_INDEX)
    if evaluation.get("in_points"):
        yield found(rules.SCORES_IN_POINTS)
    if evaluation.get("includes_training_patients"):
        unseen = evaluation["test_split_auc"]
        yield found(rules.TRAINING_PATIENTS, unseen_auc=estimate(unseen) if unseen else None)
    yield from _failing_subgroups(evaluation.get("subgroups", []), evaluation["binary_classification_metrics"])
    if evaluation["evaluated"]["positive_patients"] < ENOUGH_OUTCOMES:
        yield found(rules.FEW_OUTCOMES)
    size = evaluation.get("sample_size")
    if size and size["outcomes"] < (size["kept"]["outcomes_needed"] or 0):
        yield found(rules.MAY_OVERFIT, needed=round(size["kept"]["outcomes_needed"]))
    yield from drifted(evaluation.get("drift", []))


def _on_the_labels(evaluation: dict[str, Any], quality: dict[str, Any]) -> Iterator[Finding]:
    follow_up, outcome = quality.get("follow_up"), quality.get("outcome_quality")
    is_given = follow_up and follow_up["given"] and not follow_up.get("periods_end_on_records")
    if follow_up and not is_given and not follow_up.get("inferred"):
        yield found(rules.FOLLOW_UP_ASSUMED)
    if outcome and not evaluation.get("outcome_is_confirmed"):
        once = outcome["coded_once_though_seen_again"]
        # Some systems list every condition only once. A lone code is suspect only if many others are repeated.
        if min(once, outcome["confirmed"]) > MANY_CODED_ONCE * outcome["patients"]:
            yield found(rules.CODED_ONCE, share=round(once / outcome["patients"], 2))


def _failing_subgroups(groups: list[dict[str, Any]], overall: dict[str, Any]) -> Iterator[Finding]:
    groups_with = defaultdict(list)
    for group in groups:
        if group["metrics"]:
            for rule, evidence in _faults(group, overall):
                groups_with[rule].append(f"{group['by']} {group['group']} ({evidence})")
    for rule, named in groups_with.items():
        yield found(rule, which="this group" if len(named) == 1 else "these groups", groups=named)


def _faults(group: dict[str, Any], overall: dict[str, Any]) -> Iterator[tuple[Rule, str]]:
    """Each way in which the model clearly fails a subgroup, with the metric that shows it."""
    ratio, auc, recall, specificity = (
        group["metrics"][name] for name in ("observed_expected", "auc", "recall", "specificity")
    )
    if ratio["interval"] and ratio["interval"][0] > MISCALIBRATED:
        yield rules.RISKS_TOO_LOW, f"observed/expected {ratio['value']:.2f}"
    if ratio["interval"] and ratio["interval"][1] < 1 / MISCALIBRATED:
        yield rules.RISKS_TOO_HIGH, f"observed/expected {ratio['value']:.2f}"
    if auc["interval"] and auc["interval"][1] < POOR_AUC:
        yield rules.RANKS_POORLY, f"AUROC {auc['value']:.2f}"
    # Sensitivity is low in every group when few are flagged, so it is compared with everyone's. Age bands are exempt,
    # since the young are meant to be flagged less.
    if group["by"] != "age" and recall["interval"] and recall["interval"][1] < overall["recall"]["value"] / 2:
        yield rules.FINDS_FEWER, f"sensitivity {recall['value']:.0%}"
    if specificity["value"] < POOR_SPECIFICITY:
        yield rules.FLAGS_EVERYONE, f"specificity {specificity['value']:.0%}"


def unrecorded(codes: list[str]) -> Iterator[Finding]:
    if codes:
        yield found(rules.CODES_UNRECORDED, codes=codes)


def drifted(entries: list[dict[str, Any]]) -> Iterator[Finding]:
    if moved := [entry.get("title", entry["column"]) for entry in entries if entry["level"] == "large"]:
        yield found(rules.INPUTS_DRIFT, inputs=moved)
