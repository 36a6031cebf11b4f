"""Views over a prefix in S3 and over PostgreSQL, and in the jobs on AWS."""

import shutil

import pandas as pd
import pytest
import sqlalchemy as sa

import heartline
from heartline.pipeline.local.jobs import Job
from heartline.pipeline.storage import objects
from tests.views.hospital import RECIPES, admissions

STUDY = RECIPES / "admissions.toml"


@pytest.fixture(scope="module")
def expected():
    return heartline.features(admissions(), study=STUDY, quiet=True)


@pytest.mark.parametrize("in_bucket", [False, True])
def test_the_process_job_runs_the_views_or_gets_their_results(cloud, launch, project, tmp_path, expected, in_bucket):
    s3, bucket, export = cloud.client("s3"), cloud.outputs["BucketName"], tmp_path / "export"
    export.mkdir()
    admissions().to_csv(export / "ADMISSIONS.csv", index=False)
    admissions().to_csv(export / "billing.csv", index=False)
    shutil.copy(STUDY, project.folder / "study.toml")
    s3.create_bucket(Bucket="hospital", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    objects.upload(s3, export, "s3://hospital/export")
    assert [*objects.list_records(s3, "s3://hospital/export", heartline.load_study(STUDY))[0]] == ["ADMISSIONS.csv"]
    launch("--no-wait", data="s3://hospital/export" if in_bucket else export)
    Job.processing(cloud.started()[1]["Process"][1]).run(s3, tmp_path / "ml", tmp_path / "log", tmp_path / "results")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "results" / "features.parquet"), expected)
    objects.download(s3, f"s3://{bucket}", tmp_path / "bucket")
    assert not any("Quillfeather" in pd.read_parquet(each).to_csv() for each in tmp_path.glob("bucket/**/*.parquet"))


def test_postgres_gives_the_same_rows(postgres, expected):
    engine = sa.create_engine(postgres.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    kinds = {"admitted": sa.Date, "creatinine": sa.Numeric(5, 2), "sodium": sa.Numeric(3, 0)}
    admissions().to_sql("Admissions", engine, index=False, dtype=kinds)
    pd.testing.assert_frame_equal(heartline.features(postgres, study=STUDY, quiet=True), expected)
