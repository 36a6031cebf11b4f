import json
import os
import socket
import subprocess
import sys
import urllib.request
import uuid
import warnings
from copy import deepcopy
from functools import cache
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from moto.cloudformation.models import Stack
from moto.server import ThreadedMotoServer

from heartline.pipeline.runs.offline import offline_environment
from tests.infra.template import allows, resources
from tests.pipeline.fake_aws import WHOLE, Cloud, permissions_for
from tests.pipeline.service_model import objections, service
from tests.pipeline.support import GUARD, ROOT, Project, new_session, plain_environment, write_population


@pytest.fixture(scope="session")
def population(sample, tmp_path_factory):
    return write_population(sample, tmp_path_factory.mktemp("population"))


@pytest.fixture(scope="session")
def first(population, tmp_path_factory):
    """One whole run, which many tests look at and none changes. Its surroundings are as awkward as can be."""
    project = Project(tmp_path_factory.mktemp("first"))
    for package in ("pipeline", "training", "processing"):
        (project.folder / package).mkdir()
        (project.folder / package / "__init__.py").write_text("raise SystemExit('the user has a package of this name')")
    (project.folder / "broken.yaml").write_text("{")

    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = f"http://127.0.0.1:{decoy.getsockname()[1]}"
        redirects = "AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL_STS AWS_EC2_METADATA_SERVICE_ENDPOINT"
        project.env |= dict.fromkeys([*redirects.split(), "HTTP_PROXY", "https_proxy"], address) | {
            "NO_PROXY": "",
            "no_proxy": "",
            "AWS_PROFILE": "hospital",
            "AWS_ACCESS_KEY_ID": "the-users-key",
            "AWS_SECRET_ACCESS_KEY": "the-users-secret",
            "AWS_REGION": "eu-west-2",
            "SAGEMAKER_USER_CONFIG_OVERRIDE": str(project.folder / "broken.yaml"),
            "HEARTLINE_SAMPLE_SIZE": "5",
            "PYTHONPATH": os.pathsep.join([str(GUARD), str(ROOT)]),
            "NETWORK_GUARD_LOG": str(project.folder / "network.log"),
        }
        project.screen = project.run(population, "--out", "out", apart=True)
        decoy.setblocking(False)
        try:
            project.decoy_was_called = bool(decoy.accept())
        except BlockingIOError:
            project.decoy_was_called = False

    project.network = [json.loads(line) for line in (project.folder / "network.log").read_text().splitlines()]
    project.env, project.out = plain_environment(), project.folder / "out"
    project.record = project.json("runs", "show")
    return project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def again(first, tmp_path):
    """A project with the first run's history and checkpoints."""
    return Project(tmp_path, state_from=first)


@pytest.fixture(scope="session")
def definition_of():
    """Gives a variant's JSON. One child process builds them all, since importing the SDK takes seconds."""
    command = [sys.executable, "-P", Path(__file__).with_name("build_definitions.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=offline_environment(), cwd="/", text=True, **pipes) as builder:

        @cache
        def build(variant_json):
            print(variant_json, file=builder.stdin, flush=True)
            return next(line for line in builder.stdout if line.startswith("{")).rstrip("\n")

        yield lambda variant: build(variant.model_dump_json())


@pytest.fixture(scope="session")
def moto_server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    parsed = cache(Stack.parse_template)  # each test deploys the same template, and parsing it is most of that
    with mock.patch.object(Stack, "parse_template", staticmethod(lambda template: deepcopy(parsed(template)))):
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def account(moto_server, monkeypatch):
    """An empty AWS account, which this process's environment leads to. `account(service)` is a client."""
    settings = plain_environment() | {
        "AWS_ENDPOINT_URL": moto_server,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "eu-west-1",
    }
    for name in set(os.environ) - set(settings):
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    urllib.request.urlopen(f"{moto_server}/moto-api/reset", data=b"").close()
    return cache(new_session().client)


@pytest.fixture
def cloud(account, monkeypatch, capsys, definition_of, project):
    """The deployed stack. Afterwards each call is held against the service model and the user's policies."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("heartline.pipeline.aws.execution.definition_json", definition_of)
    for module in ("execution", "endpoint", "feature_store"):
        monkeypatch.setattr(f"heartline.pipeline.aws.{module}.POLL_SECONDS", 0)
    warnings.filterwarnings("ignore", "Tried to parse AWS")  # the resources that moto's stacks skip
    cloud = Cloud(account, monkeypatch, capsys)
    yield cloud

    name = cloud.outputs["PipelineName"]
    names = cloud.stack_names() | {"Repository.Arn": f"arn:aws:ecr:*:repository/{name}"}
    stack = resources(names, Name=name, RecordsBucket="hospital")
    for service_name, operation, request in cloud.calls:
        if service_name.startswith("sagemaker"):
            assert objections(operation, request | idempotency_token(service_name, operation), service_name) == []
        context = {"PassedToService": "sagemaker.amazonaws.com", "prefix": request.get("Prefix", "")}
        for need in permissions_for(service_name, operation, request):
            assert any(allows(stack[policy], *need, **context) for policy in cloud.policies), need


def idempotency_token(service_name, operation):
    members = service(service_name).operation_model(operation).input_shape.members
    return {"ClientRequestToken": "0" * 32} if "ClientRequestToken" in members else {}


@pytest.fixture
def launch(cloud, population):
    return lambda *flags, data=population, status=0: cloud.heartline(
        "run", data, "--study", "study.toml", "--aws", *flags, status=status
    )


@pytest.fixture
def finished(cloud, launch, first):
    """The id of an execution that has registered a model."""
    launch("--no-wait")
    cloud.play_jobs(first.out)
    cloud.stub_steps(WHOLE)
    return cloud.started()[0]


@pytest.fixture
def postgres(need):
    """The URL of an empty database."""
    server, name = os.environ.get("HEARTLINE_TEST_POSTGRES"), f"heartline_{uuid.uuid4().hex}"
    need(server, "HEARTLINE_TEST_POSTGRES names no PostgreSQL server")
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
