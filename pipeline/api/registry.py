"""The registered versions: listing them, deciding on them, and serving one from AWS."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import pandas as pd

from heartline.common.errors import HeartlineError
from heartline.pipeline.api.histories import open_history
from heartline.pipeline.api.options import OptionError, check_options
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.runs.models import approved_versions, find_version
from heartline.pipeline.runs.records import ModelVersion, checked_note

if TYPE_CHECKING:
    from heartline.pipeline.aws.endpoint import Endpoint
    from heartline.pipeline.aws.history import AwsHistory


@dataclass(frozen=True)
class Decision:
    """A version as it stands after its approval or rejection, and what followed from that."""

    entry: ModelVersion
    notes: list[str]


def model_versions(aws: bool, stack: str | None) -> list[ModelVersion]:
    return open_history(aws, stack).models()


def list_models(*, aws: bool = False, stack: str | None = None) -> pd.DataFrame:
    """One row for each registered version, newest first.

    Args:
        aws: Look on AWS, and not on this machine.
        stack: The CloudFormation stack on AWS. By default it is "heartline".

    >>> int(heartline.list_models().index.min())
    1
    """
    facts = ["version", "name", "status", "created", "run", "note"]
    rows = [{name: getattr(each, name) for name in facts} | each.metrics for each in model_versions(aws, stack)]
    return pd.DataFrame(rows, columns=None if rows else facts).set_index("version")


class ReplacementError(OptionError):
    """A version should not replace the approved one. As for a refusal by the gate, the exit status is 1."""

    exit_status = 1


def approve(version: int, note: str | None, anyway: bool, aws: bool, stack: str | None) -> Decision:
    """Approve a version, but only `anyway` if the one that it replaces is clearly better, or of unrelated data."""
    from heartline.pipeline.runs.approval import accepted_alarms, replacement  # its statistics are slow to import

    history, note = open_history(aws, stack), checked_note(note)
    models = history.models()
    entry = find_version(models, str(version), aws)
    found = replacement(history, models, entry)
    if found.is_unrelated and not anyway:
        raise ReplacementError(
            f"Version {version} was not approved. {' '.join(found.notes)} To keep both in use, train it again with a "
            f'name of its own at the top of its study, as in name = "{(entry.name or "")[:38]}-2". To replace the '
            "other, add --anyway."
        )
    if found.is_clearly_worse and not anyway:
        raise ReplacementError(
            f"Version {version} is clearly worse, and was not approved. {' '.join(found.notes)} To approve it all the "
            "same, add --anyway."
        )
    return Decision(history.decide(version, "approved", note), [*accepted_alarms(history, entry), *found.notes])


def reject(version: int, note: str | None, aws: bool, stack: str | None) -> Decision:
    """Reject a version, and remove the endpoint that serves it. A damaged model can be rejected too."""
    history = open_history(aws, stack)
    entry = history.decide(version, "rejected", checked_note(note))
    models, notes = history.models(), []
    if in_use := approved_versions(models).get(entry.name):
        notes.append(f"Version {in_use.version} is approved:{entry.name}.")
    if aws:
        notes += _withdraw(cast("AwsHistory", history), models, entry)
    return Decision(entry, notes)


def _withdraw(history: "AwsHistory", models: list[ModelVersion], rejected: ModelVersion) -> list[str]:
    from heartline.pipeline.aws import endpoint  # boto3 is slow to import

    try:
        with showing_progress():
            removed = endpoint.withdraw(history.stack, models, rejected)
    except HeartlineError as error:
        raise HeartlineError(
            f"Version {rejected.version} is rejected, but an endpoint may still serve it. {error} Then reject it again."
        ) from None
    if not removed:
        return []
    return [f"The endpoint {removed.name} served it, and is being removed. Deploy another version to bring it back."]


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
    """Make the question's endpoint, or move it to this version. It is serverless unless an `instance` is given."""
    from heartline.pipeline.aws import endpoint  # boto3 is slow to import

    sizes = {name: size for name, size in (("memory_mb", memory_mb), ("max_concurrency", max_concurrency)) if size}
    mixed = "--instances needs --instance, and --memory-mb and --max-concurrency need it left out."
    check_options({mixed: sizes if instance else instances})
    hosting = endpoint.RealTime(instance, instances or 1) if instance else endpoint.Serverless(**sizes)
    with showing_progress():
        return endpoint.deploy(version, hosting, stack=stack, image=image, wait=wait)


def undeploy(version: int | str | None = None, *, stack: str | None = None) -> "Endpoint":
    """Remove an endpoint on AWS.

    Args:
        version: The number or the question's name of the model that it serves. None will do if there is only one.
        stack: The CloudFormation stack on AWS. By default it is "heartline".

    >>> endpoint = heartline.load_model(1, aws=True).approve().deploy()
    >>> heartline.undeploy(endpoint.version).status
    'being removed'
    """
    from heartline.pipeline.aws import endpoint  # boto3 is slow to import

    return endpoint.undeploy(version, stack=stack)
