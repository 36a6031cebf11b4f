"""`runs` and `models` with `--aws`, and the API on AWS runs."""

import heartline as api
from tests.infra.template import sagemaker_arn
from tests.pipeline.fake_aws import START, WHOLE, step
from tests.pipeline.service_model import job_name
from tests.pipeline.support import contents


def test_a_run_reads_like_a_local_one(cloud, finished, first, project):
    run = cloud.json("runs", "show", finished[-5:], "--out", "out")
    assert run.keys() == first.record.keys()
    same = ["status", "data", "data_fingerprint", "study", "cohort", "metrics", "warnings", "model_version"]
    assert {key: run[key] for key in same} == {key: first.record[key] for key in same}
    assert [(step["name"], step["seconds"]) for step in run["steps"][1:3]] == [("Process", 180), ("Train", 180)]
    assert contents(project.folder / "out") == contents(first.out)

    opened = api.open_run(aws=True)
    assert (opened.id, opened.metrics) == (finished, first.record["metrics"])
    assert opened.report.read_bytes() == (first.out / "report.html").read_bytes()
    assert not any(path.stat().st_mode & 0o077 for path in project.home.rglob("*"))


def test_list_and_compare_follow_pages(cloud, finished, launch):
    launch("--no-wait")
    ids = [cloud.started()[0], finished]
    pages = [[{"PipelineExecutionArn": sagemaker_arn(f"pipeline/heartline/execution/{run_id}")}] for run_id in ids]
    replies = [{"PipelineExecutionSummaries": pages[0], "NextToken": "more"}, {"PipelineExecutionSummaries": pages[1]}]
    none = {"PipelineExecutionSummaries": []}  # the scoring pipeline's, asked for after the first page
    cloud.stub("ListPipelineExecutions", *[replies[0], none, replies[1]] * 2)
    assert [run["id"] for run in cloud.json("runs", "list")] == ids
    assert cloud.json("runs", "compare")["runs"] == ids[::-1]


def test_there_are_no_runs_before_the_first(cloud):
    assert cloud.json("runs", "list") == []


def test_logs_are_found_by_the_jobs_real_name_and_follow_pages(cloud, finished):
    cloud.stub_job("Train")
    pages = [{"events": [{"message": "one"}], "nextToken": "a"}, {"nextToken": "b"}, {"events": [{"message": "two"}]}]
    cloud.stub("FilterLogEvents", *pages)
    assert cloud.json("runs", "logs", "--step", "train") == {"Train": ["one", "two"]}
    assert cloud.sent("FilterLogEvents")[0] == {
        "logGroupName": "/aws/sagemaker/TrainingJobs",
        "logStreamNamePrefix": job_name("Train") + "/",
        "startTime": int(START.timestamp()) * 1000,
    }
    cloud.stub_job("Process")
    cloud.stub("FilterLogEvents", "ResourceNotFoundException")
    assert cloud.json("runs", "logs") == {}


def test_of_two_attempts_at_train_the_model_is_the_last_ones(cloud, finished, first, project):
    stale = f"runs/{finished}/train/pipelines-zzz-Train-failed/output/model.tar.gz"
    cloud.client("s3").put_object(Bucket=cloud.outputs["BucketName"], Key=stale, Body=b"the first attempt's")
    cloud.json("runs", "show", "--out", "out")
    assert contents(project.folder / "out") == contents(first.out)


def test_retry_goes_on_from_the_failed_step_and_follows_the_run(cloud, finished):
    assert "no failed step" in cloud.heartline("runs", "retry", "--aws", status=2).err
    cloud.stub_status("Failed", "Executing", "Succeeded")
    failed = [WHOLE[0], step("Train", "Failed")]
    cloud.stub_steps(failed, [*failed, step("Train", "Executing")], [*failed, *WHOLE[1:]])
    cloud.stub_job("Train")
    cloud.stub("RetryPipelineExecution", {})
    screen = cloud.heartline("runs", "retry", "--aws").out
    assert cloud.sent("RetryPipelineExecution")[0]["PipelineExecutionArn"].endswith(finished)
    assert "failed" not in screen
    assert "registered as version 1" in screen


def test_stop(cloud, finished):
    assert "has ended already" in cloud.heartline("runs", "stop", finished, "--aws", status=2).err
    cloud.stub_status("Executing")
    cloud.stub("StopPipelineExecution", {})
    assert cloud.json("runs", "stop", finished) == {"id": finished, "status": "stopping"}
    assert cloud.sent("StopPipelineExecution")[0]["PipelineExecutionArn"].endswith(finished)


def test_models_are_listed_across_pages_and_decided(cloud, finished, first):
    cloud.client("sagemaker").create_model_package(**cloud.started()[1]["Register"][1])
    packages = cloud.client("sagemaker").list_model_packages(ModelPackageGroupName="heartline")
    one, two = ({"ModelPackageSummaryList": [package]} for package in packages["ModelPackageSummaryList"])
    cloud.stub("ListModelPackages", one | {"NextToken": "more"}, two)
    models = cloud.json("models", "list")
    assert [(model["version"], model["status"], model["run"]) for model in models] == [
        (2, "pending", finished),
        (1, "pending", finished),
    ]
    assert models[0]["metrics"] == first.record["metrics"]

    cloud.stub("ListModelPackages")
    assert cloud.json("models", "approve", 1, "--note", "Reviewed")["note"] == "Reviewed"
    cloud.json("models", "reject", 2)
    assert [model["status"] for model in cloud.json("models", "list")] == ["rejected", "approved"]
    assert "no model version 3" in cloud.heartline("models", "approve", 3, "--aws", status=2).err


def test_a_model_is_used_from_its_s3_address(cloud, first, population, project):
    bucket = cloud.outputs["BucketName"]
    cloud.client("s3").put_object(
        Bucket=bucket, Key="runs/model.tar.gz", Body=(first.out / "model.tar.gz").read_bytes()
    )
    for name, model in {"there": f"s3://{bucket}/runs/model.tar.gz", "here": first.out}.items():
        cloud.heartline("score", model, population, "--out", f"{name}.csv", "--study", "study.toml")
    assert (project.folder / "there.csv").read_text() == (project.folder / "here.csv").read_text()
    refused = cloud.heartline("score", f"s3://{bucket}/runs/other.tar.gz", population, "--out", "s.csv", status=2)
    assert "no S3 object runs/other.tar.gz" in refused.err
