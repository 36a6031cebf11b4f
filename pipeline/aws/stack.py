"""The CloudFormation stack's outputs, such as the bucket and the role, and checks of images and instance types."""

import re
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from heartline.common.errors import InputError
from heartline.pipeline.storage.clients import client, error_code

DEFAULT_STACK = "heartline"
_DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_ECR_IMAGE = re.compile(
    r"(?P<repository_uri>(?P<account>\d{12})\.dkr\.ecr[\w.-]+/(?P<repository>[^:@]+))"
    r"(:(?P<tag>[^@]+))?(@(?P<digest>.+))?"
)


@dataclass(frozen=True)
class Stack:
    name: str
    outputs: dict[str, str]
    tags: dict[str, str]

    @property
    def pipeline(self) -> str:
        return self.outputs.get("PipelineName", self.name)

    @property
    def model_group(self) -> str:
        return self.outputs.get("ModelPackageGroupName", self.name)

    @property
    def scoring_pipeline(self) -> str:
        return f"{self.pipeline}-scoring"

    def endpoint(self, question: str) -> str:
        """No stack's name has two hyphens in a row, so its policies can tell its endpoints from another stack's."""
        return f"{self.pipeline}--{question}"

    @property
    def push_command(self) -> str:
        return "infra/push-image.sh" + ("" if self.name == DEFAULT_STACK else f" {self.name}")

    @property
    def tag_list(self) -> list[dict[str, str]]:
        return [{"Key": name, "Value": value} for name, value in self.tags.items()]

    def listed(self, output: str) -> tuple[str, ...]:
        return tuple(filter(None, self.outputs.get(output, "").split(",")))

    def require(self, output: str, flag: str | None = None) -> str:
        if output not in self.outputs:
            other = f", or give {flag}" if flag else ""
            raise InputError(f"The stack {self.name} has no output {output}. Deploy today's infra/stack.yaml{other}.")
        return self.outputs[output]


def find_stack(name: str) -> Stack | None:
    try:
        [stack] = client("cloudformation").describe_stacks(StackName=name)["Stacks"]
    except ClientError as error:
        if error_code(error) == "ValidationError" and "does not exist" in str(error):
            return None
        raise
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
    tags = {tag["Key"]: tag["Value"] for tag in stack.get("Tags", []) if not tag["Key"].startswith("aws:")}
    if "TagKey" in outputs:
        tags[outputs["TagKey"]] = outputs["TagValue"]
    return Stack(name, outputs, tags)


def require_stack(name: str | None) -> Stack:
    if stack := find_stack(name or DEFAULT_STACK):
        return stack
    raise missing_stack(name or DEFAULT_STACK)


def missing_stack(name: str) -> InputError:
    return InputError(
        f"There is no stack {name} in {client('cloudformation').meta.region_name}. Deploy it with 'aws cloudformation "
        f"deploy --template-file infra/stack.yaml --stack-name {name} --capabilities CAPABILITY_IAM', or give --stack."
    )


def pinned_image(uri: str, push_command: str) -> str:
    """The image by its digest, so that a later push changes neither this run nor the model it registers."""
    image = _ECR_IMAGE.fullmatch(uri)
    if not image:
        raise InputError(f"{uri} is no ECR image. Write it as ACCOUNT.dkr.ecr.REGION.amazonaws.com/REPOSITORY:TAG.")
    wanted = {"imageDigest": image["digest"]} if image["digest"] else {"imageTag": image["tag"] or "latest"}
    try:
        [found] = client("ecr").describe_images(
            registryId=image["account"], repositoryName=image["repository"], imageIds=[wanted]
        )["imageDetails"]
    except ClientError as error:
        if error_code(error) in ("ImageNotFoundException", "RepositoryNotFoundException"):
            raise InputError(f"There is no image {uri}. Build and push it with '{push_command}'.") from None
        raise
    if found.get("imageManifestMediaType", _DOCKER_MANIFEST) != _DOCKER_MANIFEST:
        raise InputError(
            f"The image {uri} has the media type {found['imageManifestMediaType']}, and SageMaker serves models only "
            f"from Docker's own. Build and push it again with '{push_command}'."
        )
    return f"{image['repository_uri']}@{found['imageDigest']}"


def check_instance_type(sagemaker: Any, instance_type: str, job: str) -> None:
    shape = "ProductionVariant" if job == "endpoint" else job.title()
    known = sagemaker.meta.service_model.shape_for(f"{shape}InstanceType").enum
    if instance_type not in known:
        raise InputError(f"SageMaker has no {job} instance type {instance_type}. Try one such as ml.m5.xlarge.")
    # A `g` after the generation marks AWS's Graviton, and `gb` NVIDIA's Grace.
    if re.match(r"ml\.[a-z]+\d+(g|[a-z]*-gb)", instance_type):
        raise InputError(f"{instance_type} has Arm processors, and the image is for x86. Try one such as ml.m5.xlarge.")


def has_local_disk(instance_type: str) -> bool:
    """Whether a type has instance storage: a `d` after its generation, storage types, and the newer accelerators."""
    return bool(re.match(r"ml\.([a-z]+\d+[a-z]*d|i\d|g[5-9]|gr\d|p[5-9]|trn|dl)", instance_type))
