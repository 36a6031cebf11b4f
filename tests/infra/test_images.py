"""The images, as far as that goes without Docker: their install commands, entry points and push script."""

import hashlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
import urllib.request
from importlib.metadata import distribution, requires
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from heartline.processing.study import load_study, write_study
from heartline.training.model import load_model
from heartline.training.rows import read_features
from tests.pipeline.support import QUICK, ROOT, plain_environment, wait_for, write_population

INFRA = ROOT / "infra"


def pins(file):
    """The versions that a requirements file pins for each of its environment markers."""
    return [Requirement(line.partition("#")[0]) for line in file.read_text().splitlines() if line[:1].isalnum()]


def instructions(dockerfile, kind):
    return re.findall(rf"^{kind} (.*)$", (INFRA / dockerfile).read_text(), re.MULTILINE)


def test_the_images_packages_are_the_locks_and_complete_and_without_the_sdk():
    image = pins(INFRA / "requirements.txt")
    locked = {(pin.name, str(pin.specifier)) for pin in pins(ROOT / "requirements.lock")}
    assert {(pin.name, str(pin.specifier)) for pin in image} <= locked

    here = {pin.name for pin in image if not pin.marker or pin.marker.evaluate()}
    needed = pins(INFRA / "requirements.in") + [Requirement(line) for name in here for line in requires(name) or ()]
    assert {canonicalize_name(need.name) for need in needed if not need.marker or need.marker.evaluate()} == here
    assert not any(name.startswith(("sagemaker", "boto", "moto")) for name in here)


def test_the_image_has_every_library_that_processing_and_training_import():
    in_image = {pin.name for pin in pins(INFRA / "requirements.txt")}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    left_out = {need.name for need in map(Requirement, declared) if need.name not in in_image}
    modules = {file.parts[0] for name in left_out for file in distribution(name).files}
    sources = [*ROOT.glob("training/**/*.py"), *ROOT.glob("processing/**/*.py")]
    text = "".join(file.read_text() for file in sources)
    assert not modules & set(re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The Dockerfile's COPY and RUN lines, repeated in a clean virtual environment. Returns its entry point."""
    context, venv = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("venv")
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for *sources, target in map(str.split, instructions("Dockerfile", "COPY")):
        for source in sources:
            assert source in allowed
            if (ROOT / source).is_dir():
                left_out = shutil.ignore_patterns("__pycache__", "sample")
                shutil.copytree(ROOT / source, context / target, symlinks=True, ignore=left_out)
            else:
                (context / target).mkdir(exist_ok=True)
                shutil.copy(ROOT / source, context / target)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    python = str(venv / "bin" / "python")
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    # uv takes pip's arguments, and a tenth of its time.
    pip = (
        [uv, "--system-certs", "pip", "install", "-p", python]
        if uv
        else [sys.executable, "-m", "pip", "--python", python, "install"]
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for program, *arguments in map(shlex.split, instructions("Dockerfile", "RUN")):
        command = [*pip, *arguments[1:]] if program == "pip" else [python, *arguments]
        subprocess.run(command, cwd=context, env=environment, check=True)
    shutil.rmtree(context)
    [entry_point] = instructions("Dockerfile", "ENTRYPOINT")
    return [python, *json.loads(entry_point)[1:]]


def test_the_image_processes_trains_evaluates_scores_and_serves_the_same_risks(image, sample, tmp_path):
    settings = {name: value for name, value in plain_environment().items() if name != "PYTHONPATH"} | {
        "HEARTLINE_ML_ROOT": str(tmp_path),
        "HEARTLINE_DATA_FINGERPRINT": "f" * 64,
        "HEARTLINE_MIN_AUC": "0.6",
        "HEARTLINE_OBSERVED_EXPECTED_FACTOR": "3.0",
    }
    assert subprocess.run([image[0], "-c", "import boto3"], env=settings, capture_output=True).returncode == 1
    processing, channels = tmp_path / "processing", tmp_path / "input" / "data"
    (tmp_path / "study.toml").write_text(QUICK)
    for folder in (processing / "study", channels / "study"):
        folder.mkdir(parents=True)
        write_study(load_study(tmp_path / "study.toml"), folder)
    write_population(sample, processing / "data")  # raw files, as an s3:// prefix gives them

    subprocess.run([*image, "process"], env=settings, check=True)
    shutil.copytree(processing / "results", channels / "features")
    (processing / "results").rename(processing / "features")
    subprocess.run([*image, "train"], env=settings, check=True)
    shutil.make_archive(str(processing / "model" / "model"), "gztar", tmp_path / "model")
    subprocess.run([*image, "evaluate"], env=settings, check=True)

    model = processing / "model" / "model.tar.gz"
    shutil.copy(model, processing / "study")  # as where the run is given no study
    settings |= dict.fromkeys(["HEARTLINE_AS_OF", "HEARTLINE_DATA_END"], "none") | {
        "HEARTLINE_MODEL_VERSION": "3",
        "HEARTLINE_MODEL_SHA256": hashlib.sha256(model.read_bytes()).hexdigest(),
        "HEARTLINE_SCORES_FORMAT": "csv",
    }
    subprocess.run([*image, "score"], env=settings, check=True)
    assert set(pd.read_csv(processing / "results" / "scores.csv")["model_version"]) == {3}

    trained = load_model(model)
    rows = trained.table(read_features(processing / "features")).head(500)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        [*image, "serve"], env=settings | {"SAGEMAKER_BIND_TO_PORT": str(port), "HEARTLINE_BIND_TO_HOST": "127.0.0.1"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answers_ping():
        assert server.poll() is None
        try:
            return direct.open(f"http://127.0.0.1:{port}/ping").status == 200
        except OSError:
            return False

    try:
        wait_for(answers_ping)
        body = rows.to_csv(index=False).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "text/csv"})
        assert [float(risk) for risk in direct.open(request).read().split()] == trained.risk(rows).tolist()
        highest = pd.read_csv(processing / "results" / "scores.csv").iloc[0]
        records = {"as_of": highest.index_date}
        for file in (processing / "data").iterdir():
            table = pd.read_csv(file, dtype=str, keep_default_na=False)
            own = table[table.get("Id", table.get("PATIENT")) == highest.patient_id]
            records[file.name.partition(".")[0]] = own.to_dict("records")
        request.data = json.dumps(records).encode()
        request.add_header("Content-Type", "application/json")
        assert [each["risk"] for each in json.load(direct.open(request))["predictions"]] == pytest.approx(
            [highest.risk], abs=1e-9
        )
    finally:
        server.terminate()
    assert server.wait() == 0


def test_the_spark_image_is_built_from_the_same_files_and_holds_the_entry_point():
    assert instructions("Dockerfile.spark", "COPY") == instructions("Dockerfile", "COPY")
    [python] = re.findall(r'SPARK_ENTRY_POINT = \["(.+?)"', (ROOT / "pipeline" / "sdk" / "steps.py").read_text())
    assert instructions("Dockerfile.spark", "ENV") == [f"PYSPARK_PYTHON={python}"]


def test_the_spark_images_publishers_are_those_that_the_sdk_knows():
    listing = distribution("sagemaker-core").locate_file("sagemaker/core/image_uri_config/spark.json")
    known = json.loads(listing.read_text())["processing"]["versions"]["3.5"]
    assert "py312" in known["py_versions"]
    assert dict(map(str.split, (INFRA / "spark-accounts.txt").read_text().splitlines()[1:])) == known["registries"]


@pytest.mark.parametrize(
    ("arguments", "tag", "options"),
    [
        ([], "latest", "-f infra/Dockerfile"),
        (
            ["second", "--spark"],
            "spark",
            "-f infra/Dockerfile.spark --build-arg "
            "BASE_IMAGE=571004829621.dkr.ecr.eu-west-1.amazonaws.com/sagemaker-spark-processing:3.5-cpu-py312-v1",
        ),
    ],
    ids=["default", "spark"],
)
def test_the_push_script_builds_and_pushes_the_stacks_image(tmp_path, arguments, tag, options):
    image = f"123456789012.dkr.ecr.eu-west-1.amazonaws.com/heartline:{tag}"
    for name, reply in (("aws", image), ("docker", "")):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls\necho {reply}\n')
        (tmp_path / name).chmod(0o755)
    subprocess.run([INFRA / "push-image.sh", *arguments], env={"PATH": f"{tmp_path}:{os.defpath}"}, check=True)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert f"--stack-name {'second' if arguments else 'heartline'} " in calls[0]
    assert calls[-1] == (
        "docker buildx build --platform linux/amd64 --provenance=false --sbom=false "
        f"--output type=image,name={image},oci-mediatypes=false,push=true {options} ."
    )
