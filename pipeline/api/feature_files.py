"""The feature table alone, with no pipeline: to a folder, an s3:// prefix or a feature group."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from heartline.pipeline.storage.locations import is_database, is_s3, local_data, whole_objects
from heartline.processing.errors import InputError
from heartline.processing.output.files import check_replaceable, whole_files
from heartline.processing.sampling import Sample
from heartline.processing.scratch import scratch_folder
from heartline.processing.sources import source_files
from heartline.processing.step import process
from heartline.processing.study import Study

FORMATS = ("parquet", "csv", "meds")


def write_feature_files(
    data: str,
    out: str | None,
    study: Study,
    format: str,
    sample: Sample | None,
    engine: str | None,
    *,
    feature_group: str | None = None,
    stack: str | None = None,
) -> tuple[dict[str, Any], int | None]:
    """Gives the content of quality.json, and the number of rows put in the feature group."""
    if format not in FORMATS:
        raise InputError(f"There is no format {format}. Choose one of: {', '.join(FORMATS)}.")
    if out is None and not feature_group:
        raise InputError("Say where the results go: --out DIR, or --feature-group NAME.")
    if stack and not feature_group:
        raise InputError("--stack needs --feature-group.")
    if feature_group:
        from heartline.pipeline.aws import feature_store

        if format == "meds":
            raise InputError("A feature group takes the feature table, not MEDS. Leave out --format meds.")
        feature_store.check_group_name(feature_group)

    with ExitStack() as opened:
        # Spark reads a folder or a URI itself.
        in_place = engine == "spark" and not is_database(data)
        records = data if in_place else opened.enter_context(local_data(data, study))
        if out is None:
            draft = opened.enter_context(scratch_folder())
        elif is_s3(out):
            draft = opened.enter_context(whole_objects(out, "features", data))
        else:
            inputs = [] if "://" in str(records) else source_files(Path(records))
            inputs += filter(None, [study.index.path])
            check_replaceable(Path(out), ["quality.json"], "features", inputs)
            draft = opened.enter_context(whole_files(Path(out), "features", inputs))
        as_meds = format == "meds"
        quality = process(records, draft, study, sample=sample, engine=engine, as_meds=as_meds, for_training=False)
        rows = feature_store.ingest(draft / "features.parquet", feature_group, stack=stack) if feature_group else None
        if format == "csv":
            from heartline.processing.output.csv_tables import replace_with_csv

            for file in sorted(draft.glob("*.parquet")):
                replace_with_csv(file)
    return quality, rows
