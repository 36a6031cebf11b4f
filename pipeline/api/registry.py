"""The registered versions: listing them, deciding on them, and serving one from AWS."""

from typing import TYPE_CHECKING

import pandas as pd

from heartline.pipeline.api.histories import open_history
from heartline.pipeline.api.options import check_options
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.runs.records import ModelStatus, ModelVersion, checked_note

if TYPE_CHECKING:
    from heartline.pipeline.aws.endpoint import Endpoint


def model_versions(aws: bool, stack: str | None) -> list[ModelVersion]:
    return open_history(aws, stack).models()


def list_models(*, aws: bool = False, stack: str | None = None) -> pd.DataFrame:
    """One row for each registered version, newest first.

    >>> int(heartline.list_models().index.min())
    1
    """
    facts = ["version", "status", "created", "run", "note"]
    rows = [{name: getattr(each, name) for name in facts} | each.metrics for each in model_versions(aws, stack)]
    return pd.DataFrame(rows, columns=None if rows else facts).set_index("version")


def decide(version: int, status: ModelStatus, note: str | None, aws: bool, stack: str | None) -> ModelVersion:
    """Approve or reject a version. Its file is not opened, so that a damaged model can be rejected too."""
    return open_history(aws, stack).decide(version, status, checked_note(note))


def deploy(
    version: int | str,
    *,
    instance: str | None = None,
    instances: int | None = None,
    memory_mb: int | None = None,
    max_concurrency: int | None = None,
    image: str | None = None,
    wait: bool = True,
    stack: str | None = None,
) -> "Endpoint":
    """Make the stack's endpoint, or move it to this version. It is serverless unless an `instance` is given."""
    from heartline.pipeline.aws import endpoint  # boto3 is slow to import

    sizes = {name: size for name, size in (("memory_mb", memory_mb), ("max_concurrency", max_concurrency)) if size}
    mixed = "--instances needs --instance, and --memory-mb and --max-concurrency need it left out."
    check_options({mixed: sizes if instance else instances})
    hosting = endpoint.RealTime(instance, instances or 1) if instance else endpoint.Serverless(**sizes)
    with showing_progress():
        return endpoint.deploy(version, hosting, stack=stack, image=image, wait=wait)


def undeploy(version: int | None = None, *, stack: str | None = None) -> "Endpoint":
    """Remove the stack's endpoint on AWS, with `version` only if it serves that one."""
    from heartline.pipeline.aws import endpoint  # boto3 is slow to import

    return endpoint.undeploy(version, stack=stack)
