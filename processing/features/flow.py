"""The flow diagram: how many patients and rows are left after each rule, and the errors if too few are."""

from itertools import pairwise
from typing import Any

from heartline.common.errors import InputError
from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table

MIN_OUTCOMES = 20  # patients with the outcome, below which metrics are chance
NEARLY = 0.9  # the share of the horizon that some row must reach, for the hazard of its last period to be seen
_NUMBERS = ("patients", "rows", "outcome_patients")
Flow = list[dict[str, Any]]


def count_left(shard: Shard, step: str, rows: Table, cases: Table) -> None:
    """Count who is left after a step. `cases` are the patients who ever have the outcome."""
    count_passing(shard, [step], shard.view("SELECT patient, 1 AS rules_passed FROM rows", rows=rows), cases)


def count_passing(shard: Shard, steps: list[str], judged: Table, cases: Table) -> None:
    """Count the patients, rows and cases that pass each of several steps, from each row's `rules_passed`."""
    for passed, *numbers in shard.run(
        """SELECT rules_passed, count(*) FILTER (is_best), sum(rows),
            count(*) FILTER (is_best AND patient IN (FROM cases))
        FROM (SELECT patient, rules_passed, count(*) AS rows,
                rules_passed = max(rules_passed) OVER (PARTITION BY patient) AS is_best
            FROM judged GROUP BY patient, rules_passed)
        GROUP BY ALL""",
        judged=judged,
        cases=cases,
    ):
        for step in steps[:passed]:
            for name, count in zip(_NUMBERS, numbers, strict=True):
                shard.counts.add("flow", step, name, count=count)


def describe_flow(counts: Counts, everyone: str, steps: list[str]) -> Flow:
    """Who is left after each step. `everyone` is the step that counted the patients, who have no rows yet."""
    flow: Flow = [
        {"step": step, **{name: counts["flow", step, name] for name in _NUMBERS}} for step in (everyone, *steps)
    ]
    flow[0]["rows"] = None
    if unsampled := counts.total("unsampled"):
        whole = {"patients": flow[0]["patients"] + unsampled, "rows": None, "outcome_patients": None}
        return [{"step": everyone, **whole}, flow[0] | {"step": "In the sample"}, *flow[1:]]
    return flow


class NoIndexDatesError(InputError):
    """No patient of the records has an index date."""


def check_some_rows(flow: Flow, first_day: object, data_end: object) -> None:
    if emptied := next((entry["step"] for entry in flow if entry["rows"] == 0), None):
        loss, step = _greatest_loss(flow, "patients")
        most = ""
        if step != emptied and 2 * loss > flow[0]["patients"]:
            most = f' Most patients, {loss:,} of {flow[0]["patients"]:,}, go at the rule "{step}".'
        raise (NoIndexDatesError if flow[1]["step"] == emptied else InputError)(
            f'The study leaves no rows: none passes the rule "{emptied}".{most} The data covers {first_day} to '
            f"{data_end}."
        )


def check_enough_outcomes(quality: dict[str, Any], horizon_days: float) -> None:
    """Refuse a table that does not reach the horizon, or in which so few have the outcome that metrics are chance."""
    result, longest = quality["result"], quality["follow_up"]["longest_days"]
    if not result["labelled_rows"] and longest < NEARLY * horizon_days:
        raise InputError(
            f"No row can be followed to its horizon. The data ends on {quality['data_end']}, and the longest horizon "
            f"that it allows is {longest:,} days ({longest / 365.25:.1f} years). Shorten the study's."
        )
    if result["outcome_patients"] < MIN_OUTCOMES:
        raise InputError(
            f"Too few patients have the outcome: {result['outcome_patients']}, where at least {MIN_OUTCOMES} are "
            f"needed. {why_few_outcomes(quality)}"
        )


def why_few_outcomes(quality: dict[str, Any]) -> str:
    """Where the patients with the outcome were lost, and what to do about it."""
    flow = [entry for entry in quality["flow"] if entry["outcome_patients"] is not None]
    recorded = flow[0]["outcome_patients"]
    inside = {"step": "The outcome comes within the horizon and the follow-up", **quality["result"]}
    loss, step = _greatest_loss([*flow, inside], "outcome_patients")
    if not recorded:
        return "No patient has a record of it. Check the outcome's codes in the study."
    if not loss:
        return f"The records hold only {recorded:,} with it. Use more patients, or check the outcome's codes."
    if step == inside["step"]:
        return (
            f"The records hold {recorded:,} with it, but {loss:,} of them have it only outside a row's horizon and "
            "follow-up. Lengthen the horizon, or use more patients."
        )
    return (
        f'The records hold {recorded:,} with it, and the rule that lost most of them, {loss:,}, is "{step}". Change '
        "that in the study, or use more patients."
    )


def _greatest_loss(flow: Flow, number: str) -> tuple[int, str]:
    losses = [(before[number] - after[number], after["step"]) for before, after in pairwise(flow)]
    return max(losses, key=lambda loss: loss[0])
