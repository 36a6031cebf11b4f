"""Showing what long work is doing: a status line in a terminal or a notebook, a run's steps, and notes."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from heartline.common.findings import Finding, alarms_among
from heartline.common.progress import listening
from heartline.common.rules import ALARM
from heartline.pipeline.runs.records import RunRecord, StepRecord


@contextmanager
def status_line() -> Iterator[Callable[[str], object]]:
    """Yields the function that sets the line's text. The line is gone afterwards, and a pipe never gets it."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):  # a Jupyter kernel is running, and is not merely imported
        # IPython's own display, since Rich's needs a widget package that Jupyter may lack.
        from IPython.display import Pretty, display

        line, start = display(Pretty(""), display_id=True), time.monotonic()
        try:
            yield lambda text: line and line.update(Pretty(f"{text}... ({time.monotonic() - start:.0f} s so far)"))
        finally:
            if line:
                line.update({"text/plain": ""}, raw=True)
    elif sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True, markup=False).status("Starting") as spinner:
            yield spinner.update
    else:
        yield lambda _: None


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        if not quiet:
            stack.enter_context(listening(stack.enter_context(status_line())))
        yield


def print_notes(notes: Sequence[str], quiet: bool) -> None:
    if not quiet:
        for note in notes:
            print(f"Note: {note}")


def print_findings(findings: Iterable[Finding], quiet: bool = False) -> None:
    if not quiet:
        for label, words in finding_lines(findings):
            print(label + words)


def finding_lines(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    """A label and its text for each finding that a user can act on. Alarms come last, where the eye rests."""
    shown = [each for each in findings if each.on_screen]
    for each in sorted(shown, key=lambda each: each.level == ALARM):
        with_id = f" (id: {each.id})" if each.level == ALARM else f" (accepted: {each.id})" if each.accepted else ""
        yield f"{each.level.capitalize()}: ", each.message + with_id
    if alarms_among(shown):
        yield "", "If the records are right as they are, add the id to `accept` in the study, or to score's --accept."


class RunProgress:
    """Prints each step as it ends. In a terminal or a notebook, a line below shows the one under way."""

    def __init__(self) -> None:
        self._line = ExitStack()
        self._printed: set[str] = set()

    def __enter__(self) -> Self:
        self._set_status = self._line.enter_context(status_line())
        return self

    def __exit__(self, *_: object) -> None:
        self._line.close()

    def show(self, run: RunRecord) -> None:
        if run.id:
            self._print_once("run", f"Run {run.id}{' on AWS' if run.where == 'aws' else ''}")
            for step in run.steps:
                if step.status != "running" and step.name != "Fail":
                    self._print_once(step.name, step_line(step))
        self._set_status(next((step.name for step in run.steps if step.status == "running"), "Starting the next step"))

    def _print_once(self, subject: str, line: str) -> None:
        if subject not in self._printed:
            self._printed.add(subject)
            self.__exit__()  # close the status line, and open a new one below the printed line
            print(line, flush=True)
            self.__enter__()


def step_line(step: StepRecord) -> str:
    state = "reused" if step.reused else {"succeeded": "done"}.get(step.status, step.status)
    return f"  {step.name:<9} {state:<8} {'' if step.seconds is None else duration(step.seconds):>8}".rstrip()


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
