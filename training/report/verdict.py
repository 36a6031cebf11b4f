"""An evaluation in plain words, for the top of the report and for the terminal."""

from typing import Any

from heartline.training.report.numbers import count

HEADLINE_METRICS = (
    ("AUROC", "auc"),
    ("AUROC of age and sex", "baseline_auc"),
    ("Observed/expected", "observed_expected"),
    ("Calibration slope", "calibration_slope"),
)
ENOUGH_OUTCOMES = 100  # the usual least number for validating a risk model
FAR_OFF, POOR_AUC, POOR_SHARE = 1.25, 0.6, 0.2  # where a model fails a subgroup
SLIGHT = 0.03  # an error in the risks that is not worth a word, however sure
SLIGHT_LEAD = 0.002  # likewise, in AUROC
MANY_CODED_ONCE = 0.2  # of the patients with the outcome
SURVIVORS = (
    "The training records hold no deaths, so the risk is that of patients who survive. If those who died were left "
    "out, it can be far from the risk of everyone."
)
SCOPES = {
    "test": "on held-out test patients",
    "cross_validation": "cross-validated by patient",
    "time": "on later years and other patients than training saw",
    "site": "on sites that training did not see",
    "external": "on other records",
    "scores": "by the risks that were given",
}


def estimate(metric: dict[str, Any] | None, form: str = ".2f") -> str:
    """Such as "0.73 (0.66 to 0.80)"."""
    if not metric or metric["value"] is None:
        return "not defined"
    value, *ends = (format(number, form) for number in (metric["value"], *(metric["interval"] or ())))
    return f"{value} ({ends[0]} to {ends[1]})" if ends else value


def scope_in_words(evaluation: dict[str, Any]) -> str:
    return SCOPES[evaluation["scope"]]


def baseline_of(evaluation: dict[str, Any]) -> str:
    """What the model has to beat: age and sex alone, or as much of that as the rows have."""
    words = evaluation.get("baseline", "age and sex")
    return f"{words} alone" if words in ("age and sex", "age", "sex") else words


def headline_metrics(evaluation: dict[str, Any]) -> list[tuple[str, str]]:
    baseline = evaluation.get("baseline", "age and sex")
    return [(title.replace("age and sex", baseline), name) for title, name in HEADLINE_METRICS]


def headline(evaluation: dict[str, Any], analysis: dict[str, Any] | None = None) -> str:
    limits = "the gate's limits on these records" if evaluation["scope"] in ("external", "scores") else "the gate"
    if evaluation["gate"]["refusals"]:
        return f"the model fails {limits}"
    if evaluation.get("includes_training_patients"):
        return f"the model passes {limits}, but they share ids with its training patients"
    if _leaks(analysis):
        return f"the model passes {limits}, but a column may give the label away"
    side = _side(evaluation["binary_classification_metrics"]["auc_over_baseline"], 0)
    words = {1: "and beats", 0: "but is no better than", -1: "but is worse than"}[side]
    among = ", among survivors" if evaluation.get("survivors_only") else ""
    return f"the model passes {limits}, {words} {baseline_of(evaluation)}{among}"


def findings(evaluation: dict[str, Any], analysis: dict[str, Any] | None = None) -> list[str]:
    metrics = evaluation["binary_classification_metrics"]
    leads = [comparison(metrics["auc_over_baseline"], baseline_of(evaluation))]
    # A blend is expected to be about as good as its better part, so only a clear difference is news.
    for name, part in (
        ("auc_over_logistic", "its linear model alone"),
        ("auc_over_xgboost", "its XGBoost trees alone"),
    ):
        if name in metrics and _side(metrics[name], 0) and abs(metrics[name]["value"]) >= SLIGHT_LEAD:
            leads.append(comparison(metrics[name], part))
    for each in evaluation.get("comparators", []):
        leads.append(comparison(each["model_lead"], f"the comparator {each['name']}"))
    if _leaks(analysis):  # a lead means nothing while a column may be giving the label away
        leads = [f"No lead over {baseline_of(evaluation)} can be claimed until the leak is explained."]
    return [
        f"It ranks a patient with the outcome above one without it {metrics['auc']['value']:.0%} of the time "
        "(a coin gets 50%)." + (" That could be chance." if _could_be_chance(metrics["auc"]) else ""),
        *leads,
        _calibration(metrics["observed_expected"], metrics["calibration_slope"]),
        *_sureness(evaluation.get("level_interval")),
        _flagging(metrics, evaluation["threshold"]),
    ]


def cautions(evaluation: dict[str, Any], quality: dict[str, Any], analysis: dict[str, Any] | None) -> list[str]:
    """What could make the findings mislead, the gravest first."""
    found = unrecorded(evaluation.get("absent_codes", [])) + _leaks(analysis)
    if evaluation.get("survivors_only"):
        found.append(SURVIVORS)
    if days := evaluation.get("shorter_horizon_days"):
        found.append(
            f"Too few patients can be followed for the whole horizon, so every figure is for the risk within {days:,} "
            "days. The risk for the rest of the horizon is not tested."
        )
    if evaluation.get("includes_training_patients"):
        unseen = evaluation["test_split_auc"]
        found.append(
            "By their ids, these records include patients that the model was trained on, so the figures flatter it."
            + (f" On the test split alone, which it never saw, AUROC is {estimate(unseen)}." if unseen else "")
        )
    found += _failing_subgroups(evaluation.get("subgroups", []), evaluation["binary_classification_metrics"])
    size = evaluation.get("sample_size")
    if evaluation["evaluated"]["positive_patients"] < ENOUGH_OUTCOMES:
        few = f"Under {ENOUGH_OUTCOMES} of the evaluated patients had the outcome"
        if size and size["outcomes"] >= ENOUGH_OUTCOMES:
            few = (
                "A test can use only index dates that lie a whole horizon before the records end. That leaves under "
                f"{ENOUGH_OUTCOMES} of the patients with the outcome"
            )
        found.append(f"{few}, so every figure is uncertain.")
    if size and size["outcomes"] < (size["kept"]["outcomes_needed"] or 0):
        found.append(
            f"By Riley's criteria a model of this size needs about {count(size['kept']['outcomes_needed'])} patients "
            f"with the outcome, and training had about {count(size['outcomes'])}."
        )
    found += drifted(evaluation.get("drift", []))
    follow_up, outcome = quality.get("follow_up"), quality.get("outcome_quality")
    if follow_up and not follow_up["given"] and not follow_up.get("inferred"):
        found.append(
            "Follow-up is not given, so a patient who left counts as free of the outcome. If many left, the "
            "risks are too low."
        )
    # Where hardly anyone's diagnosis is repeated, the records list a condition once, and a lone code says nothing.
    if outcome and not evaluation.get("outcome_is_confirmed"):
        once = outcome["coded_once_though_seen_again"]
        if min(once, outcome["confirmed"]) > MANY_CODED_ONCE * outcome["patients"]:
            found.append(
                f"About {once / outcome['patients']:.0%} of the patients with the outcome have it coded once and never "
                "again, though they were seen. If those are rule-out codes, the risks are too high: see "
                "`confirm_within_days`."
            )
    return found


def _failing_subgroups(groups: list[dict[str, Any]], overall: dict[str, Any]) -> list[str]:
    faults: dict[str, list[str]] = {}
    for group in groups:
        if not (metrics := group["metrics"]):
            continue
        ratio, ranking = (metrics[name]["interval"] or (1, 1) for name in ("observed_expected", "auc"))
        # Where few are flagged, most outcomes are missed in every group. A fault is to fall far behind the rest.
        is_missed = (metrics["recall"]["interval"] or (1, 1))[1] < overall["recall"]["value"] / 2
        is_missed &= group["by"] != "age"  # the young are meant to be flagged less
        tests = {
            "Its risks are too low for": (ratio[0] > FAR_OFF, "observed/expected", "observed_expected", ".2f"),
            "Its risks are too high for": (ratio[1] < 1 / FAR_OFF, "observed/expected", "observed_expected", ".2f"),
            "It hardly tells patients apart within": (ranking[1] < POOR_AUC, "AUROC", "auc", ".2f"),
            "It finds far fewer of the outcomes in": (is_missed, "sensitivity", "recall", ".0%"),
            "It flags nearly everyone in": (
                metrics["specificity"]["value"] < POOR_SHARE,
                "specificity",
                "specificity",
                ".0%",
            ),
        }
        for fault, (fails, title, name, form) in tests.items():
            if fails:
                faults.setdefault(fault, []).append(
                    f"{group['by']} {group['group']} ({title} {metrics[name]['value']:{form}})"
                )
    return [
        f"{fault} {'this group' if len(named) == 1 else 'these groups'}: {'; '.join(named)}."
        for fault, named in faults.items()
    ]


def unrecorded(codes: list[str]) -> list[str]:
    if not codes:
        return []
    return [
        f"None of these patients has any record of {_first_ten(codes)}, which the model uses. If the records code that "
        "in another way, the risks are wrong."
    ]


def drifted(entries: list[dict[str, Any]]) -> list[str]:
    moved = [entry.get("title", entry["column"]) for entry in entries if entry["level"] == "large"]
    return [f"These inputs are distributed very differently than in training: {_first_ten(moved)}."] if moved else []


def _first_ten(names: list[str]) -> str:
    return "; ".join(names[:10]) + (" and others" if len(names) > 10 else "")


def _could_be_chance(auc: dict[str, Any]) -> bool:
    return (auc["interval"] or [auc["value"]])[0] <= 0.5


def _leaks(analysis: dict[str, Any] | None) -> list[str]:
    return [warning["message"] for warning in (analysis or {}).get("warnings", []) if warning["kind"] == "leakage"]


def _side(metric: dict[str, Any], reference: float) -> int:
    """1 if the whole interval is above `reference`, -1 if below, else 0."""
    low, high = metric["interval"] or (reference, reference)
    return (low > reference) - (high < reference)


def comparison(difference: dict[str, Any], rival: str = "age and sex alone") -> str:
    if difference["value"] == 0 and not difference["interval"]:
        return f"It ranks patients just as {rival} would."
    words = {1: "better than", 0: "no better than", -1: "worse than"}[_side(difference, 0)]
    doubt = "" if _side(difference, 0) else ", as far as these patients can show"
    return f"It is {words} {rival}{doubt}: AUROC differs by {estimate(difference, '+.3f')}."


def _calibration(ratio: dict[str, Any], slope: dict[str, Any]) -> str:
    side = _side(ratio, 1) if abs(ratio["value"] - 1) >= SLIGHT else 0
    level = {1: "too low", 0: "not clearly too high or too low", -1: "too high"}[side]
    spread = {1: " High and low risks lie too close together.", 0: "", -1: " High and low risks lie too far apart."}
    return (
        f"Its risks are {level}: for every 100 outcomes it expected, {100 * ratio['value']:,.0f} occurred."
        + spread[_side(slope, 1)]
    )


def _sureness(interval: list[float] | None) -> list[str]:
    if not interval:
        return []
    return [
        f"For patients scored today, the true mean risk could be {interval[0]:.2f} to {interval[1]:.2f} times the "
        "model's. That allows for chance in the number of outcomes and in any trend over the years."
    ]


def _flagging(metrics: dict[str, Any], threshold: float) -> str:
    if metrics["precision"]["value"] is None:
        return f"No patient reaches its threshold, a risk of {threshold:.2%}."
    found, right, prevalence = (metrics[name]["value"] for name in ("recall", "precision", "prevalence"))
    flagged = found * prevalence + (1 - metrics["specificity"]["value"]) * (1 - prevalence)
    return (
        f"Its threshold, a risk of {threshold:.2%}, flags {flagged:.0%} of patients and {found:.0%} of those with the "
        f"outcome. {right:.1%} of the flags are right."
    )
