"""A registry with several questions: names, approval against the version in use, and rejection by content."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import heartline as api
from heartline.pipeline.local import registry
from heartline.pipeline.storage import objects
from tests.pipeline.support import contents

# The state that release 0.2 left after one run on the bundled sample, without the run's results and the report.
RELEASED = Path(__file__).with_name("release-0.2")
HEART_FAILURE, READMISSION = "heart-failure-5y", "re-admission-5y"


def readmission_model():
    """The released model's file, as if its study had had another outcome."""
    with tarfile.open(RELEASED / "models" / "1" / "model.tar.gz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    record, manifest = json.loads(files["heartline.json"]), json.loads(files["manifest.json"])
    record["study"]["outcome"]["name"] = "Re-admission"
    files["heartline.json"] = json.dumps(record).encode()
    manifest["sha256"]["heartline.json"] = hashlib.sha256(files["heartline.json"]).hexdigest()
    files["manifest.json"] = json.dumps(manifest).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def with_risks(results, folder, change):
    """A copy of a run's results, whose predictions have other risks."""
    shutil.copytree(results, folder)
    predictions = pd.read_parquet(folder / "predictions.parquet")
    predictions.assign(risk=change(predictions)).to_parquet(folder / "predictions.parquet")
    return folder


def shuffled(predictions):
    return predictions["risk"].sample(frac=1, random_state=0).to_numpy()


@pytest.fixture
def here(again, monkeypatch):
    monkeypatch.setenv("HEARTLINE_HOME", str(again.home))
    return again


@pytest.fixture
def released(project, monkeypatch):
    shutil.copytree(RELEASED, project.home)
    monkeypatch.setenv("HEARTLINE_HOME", str(project.home))
    return project


def test_a_released_registry_and_history_open_whole_and_get_names(released):
    [version], [run] = released.json("models", "list"), released.json("runs", "list")
    stored = json.loads((RELEASED / "models" / "1" / "version.json").read_text())
    assert version == stored | {"name": HEART_FAILURE, "model": str(released.home / "models" / "1" / "model.tar.gz")}
    stored = json.loads(next(RELEASED.glob("runs/*/run.json")).read_text())
    assert {key: run[key] for key in stored} == stored | {"results": run["results"]}
    assert contents(released.home) == contents(RELEASED)


def test_each_question_has_its_own_approved_model(released, population):
    draft = shutil.copytree(RELEASED / "models" / "1", released.home / "draft")
    (draft / "model.tar.gz").write_bytes(readmission_model())
    registry.register(draft, "a-run", "f")
    released.heartline("models", "approve", 1)
    assert api.load_model().version == 1
    assert released.json("models", "approve", 2)["notes"] == []

    assert api.list_models()["name"].to_dict() == {2: READMISSION, 1: HEART_FAILURE}
    assert [api.load_model(f"approved:{name}").version for name in (HEART_FAILURE, READMISSION)] == [1, 2]
    for flags in (["--out", "s.csv"], ["--pipeline"]):
        refused = released.heartline("score", "approved", population, *flags, status=2).stderr
        assert f"approved:{HEART_FAILURE}, approved:{READMISSION}" in refused
    assert "No model named 'stroke' is approved" in released.heartline("serve", "approved:stroke", status=2).stderr
    [note, *_] = released.json("runs", "compare", 1, f"approved:{READMISSION}")["notes"]
    assert "different questions (outcome)" in note


@pytest.mark.parametrize("change", [shuffled, lambda rows: rows["risk"] ** 0.25], ids=["ranking", "level"])
def test_a_clearly_worse_version_replaces_an_approved_one_only_anyway(here, first, change):
    here.heartline("models", "approve", 1)
    registry.register(with_risks(first.out, here.home / "draft", change), "a-run", "f", HEART_FAILURE)
    here.heartline("runs", "prune", "--keep", 0)
    refused = here.heartline("models", "approve", 2, status=1).stderr
    assert "clearly worse" in refused and "paired difference" in refused and "--anyway" in refused
    with pytest.raises(api.HeartlineError, match="anyway=True"):
        api.load_model(2).approve()
    assert api.load_model().version == 1
    assert "paired difference" in here.heartline("models", "approve", 2, "--anyway").stdout
    assert api.load_model().version == 2


def test_a_version_that_is_no_worse_is_approved_with_the_difference_that_compare_gives(here, first, capsys):
    def sharper(rows):
        return rows["risk"].where(rows["label"] == 0, rows["risk"] ** 0.8)

    api.load_model(1).approve()
    registry.register(with_risks(first.out, here.home / "draft", sharper), "a-run", "f", HEART_FAILURE)
    table = api.compare_runs(1, "2", quiet=True)
    assert (list(table), table.loc["model_version"].tolist()) == ([first.record["id"], "a-run"], [1, 2])
    gain = table.loc["paired.auc_difference", "a-run"]
    assert api.load_model(2).approve().status == "approved"
    assert gain > 0 and f"is {gain:+.4f} (+" in capsys.readouterr().out
    assert "Version 2 is higher" in here.heartline("models", "approve", 1).stdout


def test_a_changed_outcome_under_the_same_name_is_named_and_still_paired(released, first):
    shutil.copyfile(first.out / "predictions.parquet", released.home / "models" / "1" / "predictions.parquet")
    draft = with_risks(first.out, released.home / "draft", shuffled)
    (draft / "model.tar.gz").write_bytes(readmission_model())
    registry.register(draft, "a-run", "f", HEART_FAILURE)
    released.heartline("models", "approve", 1)
    refused = released.heartline("models", "approve", 2, status=1).stderr
    assert "studies differ (outcome)" in refused and "clearly worse" in refused


def test_a_replacement_that_cannot_be_paired_is_said_to_be_so(released, first):
    released.heartline("models", "approve", 1)
    registry.register(shutil.copytree(first.out, released.home / "draft"), "a-run", "f", HEART_FAILURE)
    assert "no paired difference" in released.heartline("models", "approve", 2).stdout


@pytest.mark.parametrize("state", ["here", "released"])
def test_a_rejected_model_is_known_however_it_is_packed_or_registered(request, state, population):
    project = request.getfixturevalue(state)
    api.load_model(1).save(project.folder / "saved.tar.gz")
    held = api.load_model(project.folder / "saved.tar.gz")
    shutil.unpack_archive(project.folder / "saved.tar.gz", project.folder / "unpacked")
    registry.register(shutil.copytree(project.home / "models" / "1", project.home / "draft"), "a-run", "f")
    project.heartline("models", "reject", 1)

    for name in ("saved.tar.gz", "unpacked", 2):
        refused = project.heartline("score", name, population, "--out", "s.csv", status=2)
        assert "version 1 was rejected" in refused.stderr
    with pytest.raises(api.InputError, match="was rejected"):
        held.score(population)
    project.heartline("models", "approve", 2)
    assert api.load_model(project.folder / "saved.tar.gz").version == 2


def register_on_aws(cloud, folder, **metadata):
    """One more version, with the files in `folder`."""
    package, uri = cloud.started()[1]["Register"][1], f"s3://{cloud.outputs['BucketName']}/runs/{folder.name}"
    objects.upload(cloud.client("s3"), folder, uri)
    package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"] = f"{uri}/model.tar.gz"
    package["ModelMetrics"]["ModelQuality"]["Statistics"]["S3Uri"] = f"{uri}/evaluation.json"
    cloud.client("sagemaker").create_model_package(**package | {"CustomerMetadataProperties": {"run": "r", **metadata}})


@pytest.fixture
def two_questions(cloud, finished, tmp_path):
    """Version 2 is as release 0.2 registered it, with no name, and was approved in the console."""
    folder = shutil.copytree(RELEASED / "models" / "1", tmp_path / "readmission")
    (folder / "model.tar.gz").write_bytes(readmission_model())
    register_on_aws(cloud, folder)
    cloud.json("models", "approve", 1)
    listed = cloud.client("sagemaker").list_model_packages(ModelPackageGroupName="heartline")["ModelPackageSummaryList"]
    [arn] = [each["ModelPackageArn"] for each in listed if each["ModelPackageVersion"] == 2]
    cloud.client("sagemaker").update_model_package(ModelPackageArn=arn, ModelApprovalStatus="Approved")


def test_on_aws_the_command_and_the_stacks_function_choose_by_name(cloud, two_questions):
    def choose(version):
        return cloud.choose({"group": "heartline", "version": version, "study": "none"})["version"]

    assert cloud.started()[1]["Register"][1]["CustomerMetadataProperties"]["name"] == HEART_FAILURE
    assert [each["name"] for each in cloud.json("models", "list")] == [READMISSION, HEART_FAILURE]
    for version, name in enumerate([HEART_FAILURE, READMISSION], 1):
        assert int(choose(f"approved:{name}")) == api.load_model(f"approved:{name}", aws=True).version == version
    for wanted in ("approved", "approved:stroke"):
        with pytest.raises(LookupError, match=f"approved:{HEART_FAILURE}, approved:{READMISSION}"):
            choose(wanted)


def test_on_aws_a_clearly_worse_version_is_refused(cloud, finished, first, tmp_path):
    cloud.json("models", "approve", 1)
    register_on_aws(cloud, with_risks(first.out, tmp_path / "worse", shuffled), name=HEART_FAILURE)
    assert "clearly worse" in cloud.heartline("models", "approve", 2, "--aws", status=1).err
    assert cloud.json("runs", "compare", 1, 2)["values"]["paired.auc_difference"][1] < 0
    assert cloud.json("models", "approve", 2, "--anyway")["status"] == "approved"


def test_each_question_has_an_endpoint_which_goes_when_its_model_is_rejected(cloud, two_questions):
    def endpoints():
        return {each["EndpointName"] for each in cloud.client("sagemaker").list_endpoints()["Endpoints"]}

    cloud.policies.append("DeployPolicy")
    for name in (HEART_FAILURE, READMISSION):
        assert cloud.json("models", "deploy", f"approved:{name}")["name"] == f"heartline--{name}"
    assert len(cloud.client("sagemaker").list_models()["Models"]) == 2
    assert "several endpoints" in cloud.heartline("models", "undeploy", "--aws", status=2).err

    cloud.stub("DeleteEndpoint", "AccessDeniedException")
    assert "may still serve it" in cloud.heartline("models", "reject", 2, "--aws", status=1).err
    cloud.stub("DeleteEndpoint")
    assert "is being removed" in cloud.heartline("models", "reject", 2, "--aws").out
    assert endpoints() == {f"heartline--{HEART_FAILURE}"}
    cloud.json("models", "undeploy", HEART_FAILURE)
    assert endpoints() == set()


def test_the_released_endpoint_keeps_its_name_and_its_question(cloud, two_questions):
    cloud.policies.append("DeployPolicy")
    sagemaker, named = cloud.client("sagemaker"), cloud.json("models", "deploy", 1)["name"]
    release = sagemaker.describe_endpoint(EndpointName=named)["EndpointConfigName"]
    sagemaker.delete_endpoint(EndpointName=named)
    arn = sagemaker.create_endpoint(EndpointName="heartline", EndpointConfigName=release)["EndpointArn"]
    cloud.stub("UpdateEndpoint", {"EndpointArn": arn})
    names = [cloud.json("models", "deploy", version, "--no-wait")["name"] for version in (1, 2)]
    assert names == ["heartline", f"heartline--{READMISSION}"]
    assert "endpoint heartline served it" in cloud.heartline("models", "reject", 1, "--aws").out
