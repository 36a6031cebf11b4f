"""The `heartline cohort` commands. Errors in the data raise nothing: they are in the result's `problems`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from heartline.cohort.mapping import map_step
from heartline.cohort.mapping.starter import Starter, blank_template, write_blank_template, write_starter
from heartline.cohort.results import Results
from heartline.cohort.store import steps as store_steps
from heartline.cohort.store.database import Store
from heartline.cohort.targets.choice import choose_target
from heartline.pipeline.api.arguments import Location
from heartline.pipeline.api.options import check_options
from heartline.pipeline.runs.state import state_folder
from heartline.processing.errors import InputError


def _path(location: Location | None) -> Path | None:
    return Path(location) if location else None


def _paths(inputs: Location | Sequence[Location]) -> list[Path]:
    return [Path(each) for each in inputs] if isinstance(inputs, list | tuple) else [Path(str(inputs))]


def open_store(address: str | None) -> Store:
    """The store at this address, or at HEARTLINE_COHORT_STORE's, or else the one in the local state."""
    return Store(address or os.environ.get("HEARTLINE_COHORT_STORE") or str(state_folder("cohort") / "store.db"))


def map_cohort(
    manifest: Location,
    inputs: Location | Sequence[Location],
    out: Location,
    *,
    schema: str | None = None,
    dictionary: Location | None = None,
    workbook: Location | None = None,
) -> Results:
    """Map sheets to one packet for each individual, and check them.

    >>> heartline.map_cohort(examples / "cohort/mcode.yml", examples / "cohort/sheets", "mapped").counts()["errors"]
    0
    """
    files = {"dictionary": _path(dictionary), "workbook": _path(workbook)}
    return map_step.map_cohort(
        Path(manifest), _paths(inputs), Path(out), state_folder("cohort"), schema=schema, **files
    )


def cohort_template(target: str = "mcode", *, dictionary: Location | None = None, out: Location | None = None) -> str:
    """A template with every field of a target, which is also written to `out` if that names a new file.

    >>> "subject" in heartline.cohort_template("mcode")
    True
    """
    chosen = choose_target(target, dictionary=_path(dictionary))
    if out:
        write_blank_template(chosen, Path(out))
    return blank_template(chosen)


def start_mapping(
    target: str, inputs: Location | Sequence[Location], out: Location, *, dictionary: Location | None = None
) -> Starter:
    """Write a manifest, and a template with the likely columns of `inputs` filled in.

    >>> heartline.start_mapping("mcode", examples / "cohort/sheets", "mapping").manifest.exists()
    True
    """
    return write_starter(target, _paths(inputs), Path(out), _path(dictionary))


def load_cohort(
    packets: Location, *, store: str | None = None, cohort: str = "default", skip_invalid: bool = False
) -> dict[str, int]:
    """Store mCODE packets, all or none, in a SQLite file or at a postgresql:// URL. Gives the counts."""
    return store_steps.load_cohort(
        Path(packets), open_store(store), cohort, state_folder("cohort"), skip_invalid=skip_invalid
    )


def render_cohort(
    out: Location,
    format: Literal["json", "tsv", "fhir"] = "json",
    *,
    store: str | None = None,
    cohort: str = "default",
    program_id: str | None = None,
    dictionary: Location | None = None,
) -> Results:
    """Write the stored packets as ICGC-ARGO's objects or submission files, or as FHIR bundles.

    >>> mapped = heartline.map_cohort(examples / "cohort/mcode.yml", examples / "cohort/sheets", "mapped")
    >>> counts = heartline.load_cohort("mapped")
    >>> heartline.render_cohort("bundles", "fhir").individuals == mapped.individuals
    True
    """
    if format not in ("json", "tsv", "fhir"):
        raise InputError(f"There is no format {format}. Choose json, tsv or fhir.")
    for_submission = format == "tsv"
    check_options(
        {
            "--program-id and --dictionary are for submission files. Add --format tsv.": (program_id or dictionary)
            and not for_submission,
            "Submission files name their ARGO program. Pass --program-id.": for_submission and not program_id,
        }
    )
    if program_id:
        return store_steps.render_submission(open_store(store), cohort, Path(out), program_id, _path(dictionary))
    render = store_steps.render_fhir if format == "fhir" else store_steps.render_composition
    return render(open_store(store), cohort, Path(out))
