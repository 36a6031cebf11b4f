"""The stack's one endpoint, which serves an approved model."""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from heartline.pipeline.aws.registry import AwsRegistry
from heartline.pipeline.aws.stack import Stack, check_instance_type, pinned_image, require_stack
from heartline.pipeline.runs.models import APPROVED, find_version, names_a_version
from heartline.pipeline.storage import objects
from heartline.pipeline.storage.clients import client, error_code, pages, plain_errors
from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.output.files import file_digest
from heartline.processing.progress import doing

POLL_SECONDS = 15.0
SERVERLESS_MEMORY = (1024, 2048, 3072, 4096, 5120, 6144)


@dataclass(frozen=True)
class Serverless:
    memory_mb: int = 2048
    max_concurrency: int = 5


@dataclass(frozen=True)
class RealTime:
    instance_type: str
    instances: int = 1


@dataclass(frozen=True)
class Endpoint:
    name: str
    version: int
    status: str


@plain_errors()
def deploy(
    version: int | str = APPROVED,
    hosting: Serverless | RealTime = Serverless(),
    *,
    stack: str | None = None,
    image: str | None = None,
    wait: bool = True,
) -> Endpoint:
    """Make the endpoint, or move it to this version without a pause. A failed move leaves the old one serving."""
    if not names_a_version(version):
        raise InputError(f"Give a version's number, or '{APPROVED}'. 'heartline models list --aws' shows them.")
    found, sagemaker = require_stack(stack), client("sagemaker")
    name, registry = found.endpoint, AwsRegistry(found.model_group)
    entry = find_version(registry.models(), str(version), aws=True)
    if entry.status != APPROVED:
        raise InputError(f"Model version {entry.version} is {entry.status}. Only an approved one can be deployed.")
    current = _describe(sagemaker, name)
    _check(sagemaker, found, hosting, current)
    image = pinned_image(image or str(entry.image), f"{found.push_command}', and give it with '--image")

    # An endpoint fetches the file again whenever it scales, so it gets a checked copy that no job can overwrite.
    key = found.outputs.get("KmsKeyArn")
    with registry.model_file(entry) as file:
        uri = f"s3://{found.require('BucketName')}/deployed/{file_digest(file)}/model.tar.gz"
        objects.put(client("s3"), file.read_bytes(), uri, key)

    release = f"{name}-v{entry.version}-{secrets.token_hex(3)}"  # names the model and its configuration
    sagemaker.create_model(
        ModelName=release,
        PrimaryContainer={"Image": image, "ModelDataUrl": uri},
        ExecutionRoleArn=found.require("RoleArn"),
        Tags=found.tag_list,
        **_network(found, hosting),
    )
    try:
        sagemaker.create_endpoint_config(
            EndpointConfigName=release,
            ProductionVariants=[{"VariantName": "AllTraffic", "ModelName": release, **_capacity(hosting)}],
            Tags=found.tag_list,
            **({"KmsKeyId": key} if key else {}),
        )
    except ClientError:
        sagemaker.delete_model(ModelName=release)
        raise
    if current:
        sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=release)
    else:
        sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=release, Tags=found.tag_list)
    if wait:
        doing(f"Waiting for the endpoint {name}, which takes minutes and goes on if you stop this")
        _wait_until_serving(sagemaker, name, release)
    return Endpoint(name, entry.version, "in service" if wait else "starting")


@plain_errors()
def undeploy(version: int | None = None, *, stack: str | None = None) -> Endpoint:
    """Remove the endpoint, with its configurations and SageMaker models. The registry keeps every version."""
    sagemaker, name = client("sagemaker"), require_stack(stack).endpoint
    if not (current := _describe(sagemaker, name)):
        raise InputError(f"There is no endpoint {name}.")
    serving = _version_in(name, current["EndpointConfigName"])
    if version not in (None, serving):
        raise InputError(f"The endpoint {name} serves version {serving}, not {version}.")
    sagemaker.delete_endpoint(EndpointName=name)
    _remove_releases(sagemaker, name, but=None)
    return Endpoint(name, serving, "being removed")


def _check(sagemaker: Any, stack: Stack, hosting: Serverless | RealTime, current: dict[str, Any] | None) -> None:
    if isinstance(hosting, RealTime):
        check_instance_type(sagemaker, hosting.instance_type, "endpoint")
    elif hosting.memory_mb not in SERVERLESS_MEMORY:
        raise InputError(f"A serverless endpoint's memory is one of {', '.join(map(str, SERVERLESS_MEMORY))} MB.")
    elif stack.listed("Subnets"):
        raise InputError("The stack keeps its work in a VPC, which a serverless endpoint cannot join. Give --instance.")
    if not current:
        return
    name, status = stack.endpoint, current["EndpointStatus"]
    if status != "InService":
        advice = (
            "Remove it with 'heartline models undeploy --aws'" if "Failed" in status else "Try again once it is done"
        )
        raise InputError(f"The endpoint {name} is in the state {status}. {advice}.")
    config = sagemaker.describe_endpoint_config(EndpointConfigName=current["EndpointConfigName"])
    if isinstance(hosting, Serverless) and config["ProductionVariants"][0].get("InstanceType"):
        raise InputError(
            f"The endpoint {name} has instances, and SageMaker cannot make it serverless. Give --instance again, or "
            "remove it first with 'heartline models undeploy --aws'."
        )


def _network(stack: Stack, hosting: Serverless | RealTime) -> dict[str, Any]:
    if isinstance(hosting, Serverless):
        return {}  # it supports neither
    vpc = {"Subnets": [*stack.listed("Subnets")], "SecurityGroupIds": [*stack.listed("SecurityGroups")]}
    return {"EnableNetworkIsolation": True, **({"VpcConfig": vpc} if vpc["Subnets"] else {})}


def _capacity(hosting: Serverless | RealTime) -> dict[str, Any]:
    if isinstance(hosting, RealTime):
        return {"InstanceType": hosting.instance_type, "InitialInstanceCount": hosting.instances}
    return {"ServerlessConfig": {"MemorySizeInMB": hosting.memory_mb, "MaxConcurrency": hosting.max_concurrency}}


def _wait_until_serving(sagemaker: Any, name: str, release: str) -> None:
    while (state := sagemaker.describe_endpoint(EndpointName=name))["EndpointStatus"].endswith(("ing", "RollingBack")):
        time.sleep(POLL_SECONDS)
    serving = state["EndpointConfigName"]
    _remove_releases(sagemaker, name, but=serving)
    if state["EndpointStatus"] != "InService" or serving != release:
        reason = " ".join(state.get("FailureReason", "no reason given").split()).rstrip(".")
        still = f" It still serves version {_version_in(name, serving)}." if serving != release else ""
        raise HeartlineError(f"The endpoint {name} could not start the model: {reason}.{still}")


def _describe(sagemaker: Any, name: str) -> dict[str, Any] | None:
    try:
        endpoint = sagemaker.describe_endpoint(EndpointName=name)
    except ClientError as error:
        if error_code(error) == "ValidationException" and "Could not find" in str(error):
            return None
        raise
    if not _version_in(name, endpoint["EndpointConfigName"]):
        raise InputError(f"There is an endpoint {name} that Heartline did not make, so it is left as it is.")
    return endpoint


def _version_in(endpoint: str, release: str) -> int:
    """The model's version, or 0 if the name is not one that `deploy` gave."""
    found = re.fullmatch(rf"{re.escape(endpoint)}-v(\d+)-[0-9a-f]{{6}}", release)
    return int(found[1]) if found else 0


def _remove_releases(sagemaker: Any, endpoint: str, but: str | None) -> None:
    configs = list(pages(sagemaker, "list_endpoint_configs", "EndpointConfigs", NameContains=f"{endpoint}-v"))
    for release in (config["EndpointConfigName"] for config in configs):
        if release != but and _version_in(endpoint, release):
            sagemaker.delete_endpoint_config(EndpointConfigName=release)
            sagemaker.delete_model(ModelName=release)
