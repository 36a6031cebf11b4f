"""What the run and history commands print."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from heartline.common.findings import Finding, findings_in
from heartline.common.rules import ALARM
from heartline.pipeline.api.progress import duration, finding_lines, step_line
from heartline.pipeline.runs.records import ModelVersion, RunRecord
from heartline.training.report.verdict import against_approved, comparison, estimate, scope_in_words

_METRICS = {
    "auc": ("AUROC", ".3f"),
    "baseline_auc": ("AUROC of age and sex alone", ".3f"),
    "au_prc": ("Area under precision-recall", ".3f"),
    "brier": ("Brier score", ".4f"),
    "observed_expected": ("Observed/expected", ".2f"),
    "calibration_slope": ("Calibration slope", ".2f"),
}


def print_summary(run: RunRecord) -> None:
    if run.kind == "scoring":
        return _print_scoring(run)
    if cohort := run.cohort:
        cases = cohort.get("outcome_patients", cohort["positive_patients"])  # release 0.1 stored only the latter
        print(f"\n{cohort['patients']:,} patients, {cases:,} of whom have the outcome, in {cohort['rows']:,} rows.")
    if tested := run.tested:
        print(f"{tested['patients']:,} of them were tested, in {tested['rows']:,} rows whose outcome is known.")
    if run.metrics:
        print(f"{scope_in_words({'scope': run.evaluated_on or 'test'}).capitalize()}, with 95% intervals:")
        for name, (label, form) in _METRICS.items():
            print(f"  {label.replace('age and sex alone', run.baseline):<28} {estimate(_metric(run, name), form)}")
        print_labelled("", comparison(_metric(run, "auc_over_baseline"), run.baseline))
        print_comparators(run.comparators)
        for paragraph in against_approved(run.against_approved):
            print_labelled("", paragraph)
    print_findings(findings_in(run.model_dump(include={"findings", "warnings"})))
    if run.status == "refused":
        print("\nThe gate refused the model, so it was not registered.", *run.refusals, sep="\n  ")
    elif run.model_version:
        print(f"\nThe gate passed, and the model was registered as version {run.model_version}, pending approval.")
    elif run.status == "succeeded":
        reason = f": this run used a sample of {run.sample['size']:,} patients" if run.sample else ""
        print(f"\nThe gate passed. No model was registered{reason}.")


def print_comparators(comparators: list[dict[str, Any]]) -> None:
    for each in comparators:
        where = f" on the {each['rows']:,} rows that have it" if each.get("rows_without") else ""
        print_labelled("", comparison(each["model_lead"], f"the comparator {each['name']}{where}"))


def _print_scoring(run: RunRecord) -> None:
    if not (facts := run.scoring):
        return
    print(
        f"\nModel version {run.model_version} scored {facts['scored']:,} patients as of {facts['as_of']}, and flagged "
        f"{facts['flagged']:,}. It did not score {facts['unscored']:,}."
    )
    print_findings(findings_in(run.model_dump(include={"findings", "warnings"})))
    if run.status == "drifted":
        earlier = [] if any(each["level"] == ALARM for each in run.findings) else run.refusals  # as 0.3 kept them
        print("\nThe run raised the alarm. Find the cause before using its scores.", *earlier, sep="\n  ")
    elif run.status == "succeeded":
        print("\nNo alarm." if facts["drift_measured"] else "\nNo alarm, but too few were scored to measure drift.")


def _metric(run: RunRecord, name: str) -> dict[str, Any]:
    return {"value": run.metrics.get(name), "interval": run.intervals.get(name)}


def print_run(run: RunRecord) -> None:
    sample = f"{run.sample['size']:,} patients, {run.sample['method']}" if run.sample else None
    facts = {
        "Run": run.id,
        "Status": run.status,
        "Started": _time(run.started),
        "Data": run.data,
        "Fingerprint": run.data_fingerprint,
        "Sample": sample,
        "Engine": run.engine if run.kind == "training" else None,
        "Versions": ", ".join(f"{name} {_short(version)}" for name, version in run.versions.items()),
        "Study": run.study_uri,
        "Results": run.results,
        "Failure": run.failure,
    }
    for label, value in facts.items():
        if value:
            print_labelled(f"{label:<13}", value)
    print("", *(step_line(step) for step in run.steps if step.name != "Fail"), sep="\n")
    print_summary(run)


def print_runs(runs: list[RunRecord]) -> None:
    rows = []
    for run in runs:
        model = "sample" if run.sample else run.model_version
        rows.append((run.id, run.status, _time(run.started), _took(run), run.metrics.get("auc"), model, run.kind))
    _print_table(("Run", "Status", "Started", "Took", "AUROC", "Model", "Pipeline"), rows)


def print_comparison(ids: list[str], values: dict[str, list[Any]]) -> None:
    rows = []
    for name, row in values.items():
        if name.startswith(("metrics.", "paired.")):
            rows.append([name, *row])
        elif not name.startswith(("cohort.train.", "cohort.test.")):
            # As text they are not rounded, so two settings that differ never look the same.
            texts = [None if item is None else str(item) for item in row]
            rows.append([name, *texts])
    _print_table(("", *ids), rows)


def print_models(models: list[ModelVersion]) -> None:
    rows = [
        (each.version, each.status, each.name, _time(each.created), each.metrics.get("auc"), each.run, each.note)
        for each in models
    ]
    _print_table(("Version", "Status", "Name", "Registered", "AUROC", "Run", "Note"), rows)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=lambda record: record.model_dump(mode="json")))


def print_findings(findings: Iterable[Finding]) -> None:
    for label, words in finding_lines(findings):
        print_labelled(label, words)


def print_labelled(label: str, text: str) -> None:
    if sys.stdout.isatty():
        width = max(20, shutil.get_terminal_size().columns - len(label))
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)  # paths stay whole
        text = ("\n" + " " * len(label)).join(lines)
    print(label + text)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console  # slow to import, and most commands print no table
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == headings[0])
    for row in rows:
        table.add_row(*map(_cell, row))
    # Piped output is never wrapped, so that each row stays one line.
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000).print(table)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 0.1 else f"{value:.3f}"
    return _short(str(value))


def _short(text: str) -> str:
    """A SHA-256 digest by its first twelve digits."""
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"\1", text)


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def _took(run: RunRecord) -> str | None:
    return duration((run.ended - run.started).total_seconds()) if run.ended else None
