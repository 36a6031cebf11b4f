"""Scoring with registered models: the command, and the scoring pipeline here and on AWS."""

import json
import socket
import time
import urllib.request

import pandas as pd
import psycopg
import pytest

from heartline.common.errors import HeartlineError
from heartline.pipeline.api.models import load_model
from heartline.pipeline.local.jobs import Job
from heartline.pipeline.runs.variant import Variant
from heartline.pipeline.storage import objects
from tests.infra.template import NAMES, allows, resources, s3_arn, sagemaker_arn
from tests.pipeline.fake_aws import step, steps
from tests.pipeline.service_model import objections, requests
from tests.pipeline.support import contents, load_postgres, wait_for
from tests.pipeline.test_definition import needs_of

RECORDS = "s3://hospital/exports/latest/"


def test_from_postgres_through_approval_to_scoring_and_a_changed_unit_raises_the_alarm(postgres, population, project):
    load_postgres(population, postgres)
    # Only an input that the model uses raises an alarm, and in the sample blood pressure predicts nothing.
    with psycopg.connect(postgres) as connection:
        connection.execute(
            """UPDATE observations SET value = value + 15 WHERE code = '8480-6'
            AND patient IN (SELECT patient FROM conditions WHERE code IN ('84114007', '88805009'))"""
        )
    address = postgres.replace("@", ":tr0ub4dor@")
    project.run(address)
    assert "No model is approved" in project.heartline("score", address, "--pipeline", status=2).stderr
    project.heartline("models", "approve", 1)
    assert "No alarm" in project.heartline("score", address, "--pipeline", "--out", "december.csv").stdout
    project.heartline("score", "approved", address, "--out", "direct.csv")
    assert (project.folder / "december.csv").read_bytes() == (project.folder / "direct.csv").read_bytes()

    # The next month's export has pressures in another unit, under the old name and inside the plausible range.
    with psycopg.connect(postgres) as connection:
        connection.execute(
            """INSERT INTO observations SELECT DISTINCT ON (patient, code)
                DATE '2022-01-09' - abs(hashtext(patient)) % 30, patient, code, value, units
                FROM observations JOIN patients ON id = patient WHERE deathdate IS NULL
                ORDER BY patient, code, date DESC;
            UPDATE observations SET value = round(value * 1.36) WHERE code = '8480-6' AND date >= '2021-12-11'"""
        )
    screen = project.heartline("score", address, "--pipeline", "--out", "january.csv", status=1).stdout
    drift = json.loads((project.folder / "january.drift.json").read_text())
    assert (drift["as_of"], drift["model_version"]) == ("2022-01-09", 1)
    assert any(
        "systolic move to" in alarm and "after 2021-12-10" in alarm and alarm in screen for alarm in drift["alarms"]
    )
    assert [(run["kind"], run["status"], run["model_version"]) for run in project.json("runs", "list")] == [
        ("scoring", "drifted", 1),
        ("scoring", "succeeded", 1),
        ("training", "succeeded", 1),
    ]
    assert "tr0ub4dor" not in str(contents(project.home))


def test_scores_name_their_model_and_a_rejected_one_scores_nobody(again, first, population):
    assert "Version 1, not yet approved" in again.heartline("score", 1, population, "--out", "s/a.csv").stdout
    assert sorted(contents(again.folder / "s")) == ["a.csv", "a.drift.json", "a.quality.json", "a.unscored.csv"]
    signed = pd.read_csv(again.folder / "s" / "a.csv")[
        ["model_name", "model_version", "model_digest"]
    ].drop_duplicates()
    assert signed.to_numpy().tolist() == [["heart-failure-5y", 1, load_model(first.out).digest]]

    again.heartline("models", "reject", 1, "--note", "Too weak")
    for model in (1, first.out, first.out / "model.tar.gz"):
        refused = again.heartline("score", model, population, "--out", "b.csv", status=2)
        assert "version 1 was rejected (Too weak)" in refused.stderr
    assert "was rejected" in again.heartline("serve", 1, status=2).stderr
    assert "no model version 2" in again.heartline("score", 2, population, "--out", "b.csv", status=2).stderr
    (again.home / "models" / "1" / "model.tar.gz").write_bytes(b"another")
    assert "has changed since" in again.heartline("score", 1, population, "--out", "b.csv", status=1).stderr


def test_serve_answers_on_loopback_unless_its_model_is_rejected(again):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another --port" in again.heartline("serve", 1, "--port", port, status=2).stderr
    server = again.start("serve", 1, "--port", port)

    def ask(path, rows=None):
        assert server.poll() is None, server.communicate()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", rows, {"Content-Type": "text/csv"})
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        except OSError:
            return None
        with answer:
            return answer.status, answer.read().decode()

    try:
        assert wait_for(lambda: ask("/ping")) == (200, "")
        again.heartline("models", "reject", 1)
        status, words = ask("/invocations", b"age\n70\n")
        assert status == 503 and "version 1 was rejected" in words
        again.heartline("models", "approve", 1)
        assert ask("/ping") == (200, "")
    finally:
        server.terminate()
    assert f"http://127.0.0.1:{port}/invocations" in server.communicate()[0]


@pytest.fixture
def hospital(cloud, population):
    cloud.client("s3").create_bucket(Bucket="hospital", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    objects.upload(cloud.client("s3"), population, RECORDS)


def overwrite_the_model(cloud):
    time.sleep(1.1)  # S3 tells the time to the second
    objects.put(cloud.client("s3"), b"another", cloud.json("models", "list")[0]["model"])


def test_on_aws_the_pipeline_scores_with_the_approved_model(cloud, finished, hospital, population, project, tmp_path):
    assert "No model is approved" in cloud.heartline("score", RECORDS, "--aws", status=2).err
    cloud.json("models", "approve", 1)
    cloud.client("sagemaker").create_model_package(**cloud.started()[1]["Register"][1])  # later, but pending
    jobs = []

    def play():
        operation, request = cloud.started()[1]["Score"]
        assert objections(operation, request) == []
        assert request["NetworkConfig"]["EnableNetworkIsolation"]
        jobs.append(Job.processing(request))
        jobs[0].run(cloud.client("s3"), tmp_path / "ml", tmp_path / "log", tmp_path / "results")
        objects.upload(cloud.client("s3"), tmp_path / "results", jobs[0].output_uri)

    cloud.on_start = play
    cloud.stub_steps(steps("Choose", "Score", "Drift"))
    screen = cloud.heartline("score", RECORDS, "--aws", "--study", "study.toml", "--out", "there.csv").out
    assert "Model version 1 scored" in screen
    cloud.heartline("score", "approved", population, "--aws", "--out", "here.csv")
    assert (project.folder / "there.csv").read_bytes() == (project.folder / "here.csv").read_bytes()

    cloud.stub_status("Failed")
    cloud.stub_steps([*steps("Choose", "Score", "Drift"), step("Fail", "Failed")])
    runs = {run["kind"]: run for run in cloud.json("runs", "list")}
    assert (runs["scoring"]["status"], runs["scoring"]["data"], len(runs)) == ("drifted", RECORDS, 2)

    overwrite_the_model(cloud)
    with pytest.raises(HeartlineError, match="version 1 has changed since"):
        jobs[0].run(cloud.client("s3"), tmp_path / "ml", tmp_path / "log", tmp_path / "results")
    assert "has changed" in cloud.heartline("score", 1, population, "--aws", "--out", "here.csv", status=1).err


def test_the_stacks_function_takes_only_what_the_command_would(cloud, finished):
    def choose(version):
        return cloud.choose({"group": "heartline", "version": version, "study": "none"})

    for version, message in (("approved", "No model is approved"), ("2", "no model version 2")):
        with pytest.raises(LookupError, match=message):
            choose(version)
    unnoted = choose("1")["sha256"]
    cloud.client("sagemaker").create_model_package(**cloud.started()[1]["Register"][1])
    assert cloud.json("models", "approve", 2)["sha256"] == unnoted

    overwrite_the_model(cloud)
    assert choose("approved")["sha256"] == unnoted  # which the job will find to be untrue
    with pytest.raises(LookupError, match="has changed"):
        choose("1")
    assert "has changed" in cloud.heartline("models", "approve", 1, "--aws", status=1).err
    cloud.json("models", "reject", 1)
    with pytest.raises(LookupError, match="was rejected"):
        choose("1")


def test_the_schedule_gives_all_that_the_definition_needs_and_the_roles_allow_it(definition_of):
    stack = resources(ScoringSchedule="cron(0 5 * * ? *)", ScoringDataUri=RECORDS, RecordsBucket="hospital")
    listed = stack["Schedule"]["Target"]["SageMakerPipelineParameters"]["PipelineParameterList"]
    model = f"s3://{NAMES['Bucket']}/runs/1/train/job/output/model.tar.gz"
    chosen = {"version": "1", "model": model, "sha256": "f" * 64, "study": model}
    given = {each["Name"]: str(each["Value"]) for each in listed}
    call = requests(definition_of(Variant(scoring=True)), given, invoke=lambda _: chosen)["Score"]
    assert objections(*call) == []

    context = {"PassedToService": "sagemaker.amazonaws.com", "namespace": "/aws/sagemaker/ProcessingJobs"}
    context |= {"GrantIsForAWSResource": "true", "prefix": "exports/latest/"}
    assert [need for need in needs_of(*call) if not allows(stack["JobPolicy"], *need, **context)] == []
    [policy], package = stack["ChooseRole"]["Policies"], sagemaker_arn("model-package/heartline/1")
    needed = [("sagemaker:ListModelPackages", package), ("sagemaker:DescribeModelPackage", package)]
    assert all(allows(policy, *need) for need in [*needed, ("s3:GetObject", s3_arn(model))])
    assert not allows(policy, "s3:GetObject", s3_arn(model).replace("model.tar.gz", "features.parquet"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("approved", "Name a model and records"),
        ("approved data", "with --out"),
        ("approved data --out s.txt", ".csv or .parquet"),
        ("model.tar.gz data --pipeline", "from the registry"),
        ("approved data --aws --no-wait --out s.csv", "records in S3"),
        ("approved data --out s3://bucket/s.csv", "file on this machine"),
    ],
)
def test_wrong_usage_gets_one_message(again, arguments, message):
    again.heartline("models", "approve", 1)
    assert message in again.heartline("score", *arguments.split(), status=2).stderr
