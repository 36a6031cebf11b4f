"""The commands under `heartline models`, which list, approve, reject and deploy registered models."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from heartline.common.errors import InputError
from heartline.pipeline.commands import screens
from heartline.pipeline.commands.options import AwsOption, JsonOption, StackOption

if TYPE_CHECKING:
    from heartline.pipeline.api.registry import Decision
    from heartline.pipeline.aws.endpoint import Endpoint

app = typer.Typer()
models = typer.Typer(
    no_args_is_help=True, help="See, approve and deploy registered models.\n\nExample: heartline models list"
)
app.add_typer(models, name="models")

VersionArgument = Annotated[int, typer.Argument(metavar="VERSION", help="As 'heartline models list' shows it.")]
NoteOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, in one line, kept with the model.")]
_ONLY_ON_AWS = "An endpoint is on AWS: add --aws. To serve a model on this machine, use 'heartline serve MODEL'."


@models.command("list")
def list_models(aws: AwsOption = False, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """List registered models, newest first. With --json, where each one's file is too.

    Example: heartline models list --json
    """
    from heartline.pipeline.api.registry import model_versions

    found = model_versions(aws, stack)
    if as_json:
        screens.print_json(found)
    elif found:
        screens.print_models(found)
    else:
        print("There are no models yet. A run registers one when it passes the gate.")


@models.command(short_help="Mark a model as approved.")
def approve(
    version: VersionArgument,
    note: NoteOption = None,
    anyway: Annotated[
        bool,
        typer.Option("--anyway", help="Even if the version that it replaces is clearly better, or of unrelated data."),
    ] = False,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mark a model as approved, so that it can be deployed, and scheduled scoring takes it.

    It is first compared with its question's approved version, and refused if it is clearly worse.

    Example: heartline models approve 1 --note "Reviewed by the cardiology board"
    """
    from heartline.pipeline.api import registry

    _print_decision(registry.approve(version, note, anyway, aws, stack), as_json)


@models.command(short_help="Mark a model as rejected, so that it scores nobody.")
def reject(
    version: VersionArgument,
    note: NoteOption = None,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mark a model as rejected, so that it scores nobody. An endpoint that serves it is removed.

    Example: heartline models reject 1 --note "No better than age and sex"
    """
    from heartline.pipeline.api import registry

    _print_decision(registry.reject(version, note, aws, stack), as_json)


@models.command(short_help="Serve an approved model from an endpoint on AWS.")
def deploy(
    version: Annotated[str, typer.Argument(metavar="VERSION", help="An approved version, or approved[:NAME].")],
    instance: Annotated[
        str | None, typer.Option(metavar="TYPE", help="A real-time endpoint on this type, paid by the hour.")
    ] = None,
    instances: Annotated[int | None, typer.Option(metavar="N", min=1, help="With --instance. Default: 1.")] = None,
    memory_mb: Annotated[int | None, typer.Option(metavar="N", min=1, help="Serverless. Default: 2048.")] = None,
    max_concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=200, help="Serverless: requests at once. Default: 5.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="URI", help="In place of the model's own image.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return before the endpoint is in service.")] = False,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the question's endpoint, or move it to another version. It is serverless unless you give --instance.

    Example: heartline models deploy 3 --aws
    """
    from heartline.pipeline.api import registry

    if not aws:
        raise InputError(_ONLY_ON_AWS)
    made = registry.deploy(
        version,
        instance=instance,
        instances=instances,
        memory_mb=memory_mb,
        max_concurrency=max_concurrency,
        image=image,
        wait=not no_wait,
        stack=stack,
    )
    _print_endpoint(made, as_json)


@models.command()
def undeploy(
    version: Annotated[
        str | None,
        typer.Argument(metavar="VERSION", help="The version or the name that it serves, if there are several."),
    ] = None,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove an endpoint. The model stays in the registry.

    Example: heartline models undeploy --aws
    """
    from heartline.pipeline.api import registry

    if not aws:
        raise InputError(_ONLY_ON_AWS)
    _print_endpoint(registry.undeploy(version, stack=stack), as_json)


def _print_endpoint(endpoint: "Endpoint", as_json: bool) -> None:
    if as_json:
        screens.print_json(asdict(endpoint))
    else:
        print(f"The endpoint {endpoint.name}, with model version {endpoint.version}, is {endpoint.status}.")


def _print_decision(decision: "Decision", as_json: bool) -> None:
    entry = decision.entry
    if as_json:
        return screens.print_json(entry.model_dump(mode="json") | {"notes": decision.notes})
    for note in decision.notes:
        screens.print_labelled("", note)
    print(f"Model version {entry.version} is {entry.status}: {entry.model}")
