"""The `heartline cohort` commands. Errors in the data raise nothing: they are in the result's `problems`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from heartline.pipeline.api.arguments import Location
from heartline.pipeline.cohort_store import open_store
from heartline.pipeline.runs.state import state_folder
from heartline.processing.errors import InputError

if TYPE_CHECKING:
    from heartline.cohort.mapping.starter import Starter
    from heartline.cohort.results import Results


def _path(location: Location | None) -> Path | None:
    return Path(location) if location else None


def _paths(inputs: Location | Sequence[Location]) -> list[Path]:
    return [Path(each) for each in inputs] if isinstance(inputs, list | tuple) else [Path(str(inputs))]


def map_cohort(
    manifest: Location,
    inputs: Location | Sequence[Location],
    out: Location,
    *,
    schema: str | None = None,
    dictionary: Location | None = None,
    workbook: Location | None = None,
) -> "Results":
    """Map sheets to one packet for each individual, and check them.

    >>> heartline.map_cohort(examples / "cohort/mcode.yml", examples / "cohort/sheets", "mapped").counts()["errors"]
    0
    """
    from heartline.cohort.mapping import map_step

    files = {"dictionary": _path(dictionary), "workbook": _path(workbook)}
    return map_step.map_cohort(
        Path(manifest), _paths(inputs), Path(out), state_folder("cohort"), schema=schema, **files
    )


def cohort_template(target: str = "mcode", *, dictionary: Location | None = None) -> str:
    """A template with every field of a target.

    >>> "subject" in heartline.cohort_template("mcode")
    True
    """
    from heartline.cohort.mapping.starter import blank_template
    from heartline.cohort.targets.choice import choose_target

    return blank_template(choose_target(target, dictionary=_path(dictionary)))


def start_mapping(
    target: str, inputs: Location | Sequence[Location], out: Location, *, dictionary: Location | None = None
) -> "Starter":
    """Write a manifest, and a template with the likely columns of `inputs` filled in.

    >>> heartline.start_mapping("mcode", examples / "cohort/sheets", "mapping").manifest.exists()
    True
    """
    from heartline.cohort.mapping.starter import write_starter

    return write_starter(target, _paths(inputs), Path(out), _path(dictionary))


def load_cohort(
    packets: Location, *, store: str | None = None, cohort: str = "default", skip_invalid: bool = False
) -> dict[str, int]:
    """Store mCODE packets, all or none, in a SQLite file or at a postgresql:// URL. Gives the counts."""
    from heartline.cohort.store import steps as store_steps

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
) -> "Results":
    """Write the stored packets as ICGC-ARGO's objects or submission files, or as FHIR bundles.

    >>> mapped = heartline.map_cohort(examples / "cohort/mcode.yml", examples / "cohort/sheets", "mapped")
    >>> counts = heartline.load_cohort("mapped")
    >>> heartline.render_cohort("bundles", "fhir").individuals == mapped.individuals
    True
    """
    from heartline.cohort.store.steps import render_composition, render_fhir, render_submission

    if format not in ("json", "tsv", "fhir") or (format == "tsv") != bool(program_id):
        raise InputError('The format is "json", "fhir", or "tsv" together with your ARGO `program_id`.')
    if program_id:
        return render_submission(open_store(store), cohort, Path(out), program_id, _path(dictionary))
    return (render_fhir if format == "fhir" else render_composition)(open_store(store), cohort, Path(out))
