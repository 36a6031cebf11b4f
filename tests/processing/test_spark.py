"""Spark gives what one machine gives. `HEARTLINE_SPARK_MASTER=local-cluster[2,1,2048]` runs these on real workers."""

import importlib.util
import shutil

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.readers import tables
from heartline.processing.sampling import Sample
from heartline.processing.spark.session import open_session
from heartline.processing.step import process
from tests.conftest import ROOT
from tests.processing import hospital_formats as formats
from tests.processing import records as r
from tests.views.hospital import RECIPES, admissions

pytestmark = pytest.mark.slow

STEP = '[[steps]]\nname = "{0}"\non = "{1}"\n{2} = "steps.py:{0}"\n'
CODE = """
def slow(readings):
    return readings[readings.value < 235]

def in_pandas(quarters):
    return quarters.assign(change=quarters.systolic - quarters.groupby("patient_id").systolic.shift())

def in_spark(quarters, offset=1):
    from pyspark.sql import Window, functions
    earlier = functions.lag("systolic", offset).over(Window.partitionBy("patient_id").orderBy("index_date"))
    return quarters.withColumn("change", quarters.systolic - earlier)

def ahead(quarters):
    return in_spark(quarters, -1)
"""


@pytest.fixture(scope="module", autouse=True)
def session(need):
    need(importlib.util.find_spec("pyspark") and shutil.which("java"), "Spark needs the spark extra and Java")
    with open_session() as running:
        yield running


def assert_same(spark, single):
    pd.testing.assert_frame_equal(spark.rows, single.rows, check_exact=True)
    assert (spark.folder / "code_inputs.parquet").read_bytes() == (single.folder / "code_inputs.parquet").read_bytes()
    assert spark.quality == single.quality


def test_the_sample(build, sample):
    assert_same(build(sample, engine="spark"), build(sample))


def test_messy_input_in_many_pieces(build, new_folder, monkeypatch):
    folder = r.write_messy(new_folder())
    single = build(folder, sample=Sample(100, "stratified"))
    monkeypatch.setattr(tables, "PIECE_BYTES", 30_000)
    assert_same(build(folder, engine="spark", sample=Sample(100, "stratified")), single)


def test_a_hospital_in_fhir(build, new_folder):
    """Each other format has a test of its own here."""
    facts, study = formats.made_up_hospital(3), formats.STUDY.format("discharges")
    single = build(formats.write_csv(facts, new_folder()), study)
    formats.assert_same_table(build(formats.write_fhir(facts, new_folder()), study, engine="spark"), single)


def test_readmission_in_omop_from_every_code(build, shared):
    folder, study = shared / "data/omop-all-tables", (ROOT / "examples/studies/readmission.toml").read_text()
    assert_same(build(folder, study, engine="spark"), build(folder, study))


def test_views_a_population_and_comparators(build, new_folder):
    folder, study = new_folder(), (RECIPES / "admissions.toml").read_text()
    admissions().to_csv(folder / "admissions.csv", index=False)
    study += """[population]\nwhere = '"loinc/2951-2:last" > 130'"""
    assert_same(build(folder, study, engine="spark"), build(folder, study))


def test_meds_is_read_and_is_written_without_gathering_the_records(study_from, new_folder, monkeypatch):
    from heartline.processing.spark import cluster

    def gather(self, pick, gather=cluster.Cluster.gather):
        table = gather(self, pick)
        gathered.append(self.driver.size(table))
        return table

    gathered, files, study = [], {}, study_from(formats.STUDY.format("discharges"))
    data = formats.write_meds(formats.made_up_hospital(3), new_folder())
    monkeypatch.setattr(cluster.Cluster, "gather", gather)
    for engine in ("spark", "duckdb"):
        out = new_folder()
        process(data, out, study, engine=engine, as_meds=True, for_training=False)
        files[engine] = {file.relative_to(out): file.read_bytes() for file in out.rglob("*.*")}
    assert files["spark"] == files["duckdb"]
    assert 0 < max(gathered) < len(pd.read_parquet(out / "data")) / 4


def test_bad_input_gets_the_same_message(build, new_folder):
    folder = r.write_bundles(r.population(3), new_folder())
    (folder / "1001.json").write_text("{")
    with pytest.raises(InputError, match=r"^JSON file 2 of 3 in name order is truncated"):
        build(folder, engine="spark")


def test_a_pyspark_step_equals_its_pandas_twin(build):
    first = STEP.format("slow", "readings", "pandas")
    single = build(r.population(), first + STEP.format("in_pandas", "quarters", "pandas"), CODE)
    study = first + STEP.format("in_spark", "quarters", "pyspark")
    pd.testing.assert_frame_equal(build(r.population(), study, CODE, engine="spark").rows, single.rows)
    with pytest.raises(InputError, match="Add --engine spark"):
        build(r.population(), study, CODE, engine="duckdb")


def test_a_pyspark_step_that_looks_ahead_is_refused(build):
    with pytest.raises(InputError, match="the column change changes"):
        build(r.population(), STEP.format("ahead", "quarters", "pyspark"), CODE, engine="spark")


def test_a_steps_text_column_may_be_empty_in_a_trial_or_a_shard(build):
    code = "def rare(q):\n    return q.assign(band=['low' if value < 50 else None for value in q.heart_rate])"
    study = STEP.format("rare", "quarters", "pandas")
    records = r.population().patient("a").reading("a", "2016-02-01", 45)
    single = build(records, study, code)
    assert single.rows.band.dropna().tolist() == ["low"]
    assert_same(build(records, study, code, engine="spark"), single)
