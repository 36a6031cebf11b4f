"""The command `heartline codes`, which lists the codes in some records."""

import sys
from typing import Annotated

import typer

from heartline.common.small_counts import MIN_PATIENTS
from heartline.pipeline.commands.options import DataArgument, StudyOption

app = typer.Typer()
_WIDEST = 70


@app.command()
def codes(
    data: DataArgument,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORDS]", help="Show only the codes that have all these words.")
    ] = None,
    study: StudyOption = None,
) -> None:
    """List the codes in the records, with their patients and what the study makes of each.

    Example: heartline codes exports/2021 heart failure
    """
    from heartline.pipeline.api import tables

    table = tables.codes(data, *words or (), study=study)
    counts = [f"{count:,}" if count else f"<{MIN_PATIENTS}" for count in table["patients"].fillna(0)]
    rows = table.assign(patients=counts)[["code", "patients", "use", "units", "description"]].to_numpy().tolist()
    _print([["Code", "Patients", "In the study", "Units", "Description"], *rows] if rows else [["No code matches."]])
    if withheld := table.attrs["withheld"]:
        print(
            f"Note: codes of no standard form that under {MIN_PATIENTS} patients have could be free text, and are not "
            f"shown ({withheld:,}).",
            file=sys.stderr,
        )


def _print(rows: list[list[str]]) -> None:
    # The cells are the user's text, in which a control character could drive the terminal.
    rows = [["".join(each if each.isprintable() else " " for each in cell)[:_WIDEST] for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST // 2) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.rjust(widths[n]) if n == 1 else cell.ljust(widths[n]) for n, cell in enumerate(row)]
        print("  ".join(cells).rstrip())
