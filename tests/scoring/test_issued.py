import json
from datetime import date

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from heartline import InputError, evaluate
from heartline.processing.engine.shard import open_shard
from heartline.processing.features.index_file import read_index
from heartline.processing.features.score_files import read_scores
from heartline.processing.study import load_study
from tests.scoring.conftest import write


def had_outcome(tables, scores, days):
    onset = pd.to_datetime(tables["conditions"].query("CODE == 'I50.9'").groupby("PATIENT").START.min())
    return (scores.patient_id.map(onset) - pd.to_datetime(scores.index_date)).dt.days <= days


def test_a_vendors_file_gets_the_full_report(clinic, model, heartline, tmp_path):
    scores = model.score(clinic.tables, as_of="2015-06-15", quiet=True)[["patient_id", "index_date", "risk"]]
    stranger = pd.DataFrame({"patient_id": ["nobody"], "index_date": "15/06/2015", "risk": 0.5})
    saved = pd.concat([scores.assign(index_date="15/06/2015"), stranger]).rename(columns=str.upper)
    saved.to_csv(tmp_path / "vendor.csv", sep=";", decimal=",", index=False)
    done = heartline("evaluate", "vendor.csv", write(clinic.tables, tmp_path / "records"), "--out", "out")
    assert f"1 of the {len(saved):,} scores are left out" in done.stdout, done.stderr
    metrics = json.loads((tmp_path / "out/evaluation.json").read_text())["binary_classification_metrics"]
    expected = roc_auc_score(had_outcome(clinic.tables, scores, 1827), scores.risk)
    assert metrics["auc"]["value"] == pytest.approx(expected, abs=0.01)
    assert "scores are left out" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_last_years_lists_are_judged_as_far_as_can_be_known(clinic, model, tmp_path):
    lists = [
        model.score(clinic.tables, as_of=day, out=tmp_path / f"lists/{day}.csv", quiet=True)
        for day in ("2020-06-30", "2020-07-31")
    ]
    found = evaluate(tmp_path / "lists", clinic.tables, out=tmp_path / "out", quiet=True)
    days, scores = found.details["days_so_far"], pd.concat(lists, ignore_index=True)
    assert days in (516, 547) and f"first {days} days" in " ".join(found.cautions)
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert report.index(f"first {days} days") < report.index("<nav>")  # at the top, among the cautions
    scores = scores[pd.to_datetime(scores.index_date) + pd.Timedelta(days=days) <= "2021-12-29"]
    expected = roc_auc_score(had_outcome(clinic.tables, scores, days), scores.risk)
    assert found.metrics["auc"] == pytest.approx(expected, abs=0.01)
    assert 0.6 < found.metrics["observed_expected"] < 1.5
    with pytest.raises(InputError, match="heart-failure-5y, and the study asks heart-failure-1y"):
        evaluate(tmp_path / "lists", clinic.tables, study={"horizon_years": 1})


def test_too_early_says_what_has_happened_so_far(clinic, model):
    scores = model.score(clinic.tables, as_of="2021-12-15", quiet=True)
    with pytest.raises(InputError, match=r"too early.* at most 14 days of 5 years have passed"):
        evaluate(scores, clinic.tables, quiet=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,index_date,risk\na,2020-01-01,12", "line 2, has no risk from 0 to 1"),
        ("patient_id,index_date,risk\na,soon,0.1", "line 2, has no index_date"),
        ("patient_id,index_date,points\na,2020-01-01,1", "needs patient_id, index_date and risk"),
        ("patient_id,index_date,score\na,2020-01-01,high", "line 2, has no score that is a number"),
        ("patient_id,index_date,risk,days_left\na,2020-01-01,0.1,0", "line 2, has no days_left"),
        ("patient_id,index_date,risk,days_left\na,2020-01-01,0.1,4000", "days_left do not end 5 years after"),
        ("patient_id,index_date,risk\na,1900-01-01,0.1", "line 2, has no index_date"),
        ("patient_id,index_date,risk\nNULL,2020-01-01,0.1", "line 2, has no patient id"),
        ("who,when,score\na,2020-01-01,0.1", "needs patient_id, index_date and risk"),
        ("patient_id,index_date,risk\n", "no scores to evaluate"),
        ("patient_id,risk\na,0.1", "no column index_date"),
    ],
)
def test_a_faulty_file_of_scores_is_refused(tmp_path, text, message):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "scores.csv", None, quiet=True)


def test_one_file_as_people_save_it_is_read_alike_as_scores_and_as_an_index(tmp_path):
    file = tmp_path / "list.csv"
    file.write_text(
        "Our list\n\nPatient ID;Index Date;Risk;Flagged;Boolean Value;As of;Days left\n"
        "\u200b12,0;13.05.2017;12,5 %;1,0;Positive;01.06.2017;2,0\nb;1 Feb 2017;0,25;no;0,0;01.06.2017;3\n",
        encoding="utf-16",
    )
    days, study = [date(2017, 5, 13), date(2017, 2, 1)], load_study()
    scores = read_scores([file], study).to_pydict()
    assert (scores["index_date"], scores["as_of"]) == (days, [date(2017, 6, 1)] * 2)
    assert (scores["risk"], scores["flagged"], scores["days_left"]) == ([0.125, 0.25], [True, False], [2, 3])
    with open_shard() as shard:
        index = read_index(shard, load_study({"index": {"at": "table", "file": str(file)}}), exact_ids=False)
    found = [(row["patient_id"], row["time"].date(), row["given_label"]) for row in index.rows.to_pylist()]
    assert found == [("12", days[0], True), ("b", days[1], False)]


def test_a_list_that_was_made_after_its_index_dates_is_judged_by_the_days_that_remained(clinic, model):
    scores = model.score(clinic.tables, as_of="2013-12-31", quiet=True)
    spared = scores[~had_outcome(clinic.tables, scores, 1096)].assign(as_of="2016-12-31")
    found = evaluate(spared, clinic.tables, quiet=True)
    assert 0.75 < found.metrics["observed_expected"] < 1.35 and "days that remained" in " ".join(found.cautions)


def test_scores_of_unknown_patients_get_a_message_about_their_ids(clinic):
    scores = pd.DataFrame({"patient_id": ["nobody"], "index_date": "2016-12-31", "risk": 0.1})
    with pytest.raises(InputError, match=r"No score is of a patient .* Check the ids"):
        evaluate(scores, clinic.tables, quiet=True)
