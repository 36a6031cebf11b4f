import base64
import copy
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import as_json, found
from heartline.processing.analysis.analyze import analyze
from heartline.processing.study import load_study
from heartline.training.evaluation.population import describe_population
from heartline.training.report import figures, verdict
from heartline.training.report.cautions import all_findings
from heartline.training.report.pages import analysis_page, evaluation_page
from heartline.training.report.question import question_in_words
from heartline.training.rows import Rows
from heartline.training.train import fit
from tests.training.simulation import feature_table

OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(need):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(chromium, "Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def opened(browser, file, width=1100):
    """The page, once it has loaded with no error, no request, no broken picture and nothing cut off."""
    page, faults = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))
    page.goto(file.as_uri())
    assert not faults
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    return page


@pytest.mark.parametrize("width", [1100, 360])
def test_the_report_opens_offline_with_the_verdict_first(run, browser, width):
    page = opened(browser, run.folder / "out/report.html", width)
    headings = [re.match(r"\w+", text)[0] for text in page.locator("h2").all_inner_texts()]
    assert headings == ["Verdict", "Patients", "Performance", "Model", "Study", "Data", "Analyses", "Checklist"]
    assert page.locator("img").count() >= 8
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    text, auc = page.inner_text("body"), run.evaluation["binary_classification_metrics"]["auc"]
    for words in (
        "passes the gate, and beats pressure as well as age and sex",
        verdict.estimate(auc, ".3f"),
        "So it was inferred from the time since each patient's last record",
        "cross-validated by patient",
        "this is the risk of patients who survive",
        "Kidney disease (snomed/709044004)",
        "Comparator pressure is known on",
        "How sure is one patient's risk?",
        "is coded once and never again",
        "How likely is a patient aged 18 or more to be diagnosed with heart failure within the next 5 years?",
        "XGBoost alone",
        "the true mean risk could be",
        "heart-failure-5y",
        "Person-years followed",
        "Riley",
        "Ethnicity: <script>alert(1)</script>",
        "Withheld: too few outcomes",
        "f00d",
    ):
        assert words in text
    assert not re.search(r"[Ss]ynthe|used a sample|[{}]", text) and not re.search(
        r"\brows?\b", text[: text.index("Data quality\n", text.index("Limits"))]
    )


def test_no_result_holds_a_patients_id_rare_category_or_lone_extreme(run):
    for name in ("report.html", "evaluation.json", "analysis.json"):
        text = (run.folder / "out" / name).read_text(encoding="utf-8")
        pictures = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', text)]
        labels = [label for picture in pictures for label in re.findall(r">([^<]+)</text>", picture)]
        words = re.sub(r'base64,[^"]+', "", text) + " ".join(labels)
        assert not re.search(r"patient-1-|Lone-|\b143\.7\b", words)
        assert all(picture.count("<use") < 200 for picture in pictures)  # markers and ticks: no dot for each row


def test_a_sampled_failed_and_leaky_run_says_so_at_the_top(run):
    evaluation = copy.deepcopy(run.evaluation) | {"sample": {"size": 1000, "method": "random"}}
    evaluation["gate"]["refusals"] = ["AUROC is too low."]
    analysis = run.analysis | {"leakage": [{"column": "x", "auc": 0.99, "leak": "it is the label"}]}
    del evaluation["findings"]
    evaluation |= as_json(all_findings(evaluation, run.quality, analysis))
    page = evaluation_page(evaluation, run.study, run.model, run.quality, analysis)
    top = " ".join(page[: page.index("<nav>")].split())
    assert top.index("sample of 1,000 patients (random), so no model is registered") < top.index("fails the gate")
    assert "AUROC is too low. It is not registered." in top and "x may give the label away" in top


@pytest.mark.parametrize(
    ("interval", "words"),
    [
        ([0.0001, 0.001], "no better"),
        ([0.01, 0.1], "It is better"),
        ([-0.01, 0.1], "no better"),
        ([-0.1, -0.01], "worse"),
        (None, "no better"),
    ],
)
def test_the_verdict_goes_by_the_interval(run, interval, words):
    evaluation = copy.deepcopy(run.evaluation)
    evaluation["binary_classification_metrics"]["auc_over_baseline"] = {
        "value": np.mean(interval or [0.01]),
        "interval": interval,
    }
    assert f"{words} than age and sex" in verdict.conclusions(evaluation)[1]
    assert words.replace("It is better", "beats") in verdict.headline(evaluation)


def small_counts(page):
    """The counts from 1 to 9 in a page's cells and sentences, and those by which two in a table differ."""
    found = []
    for table in page.locator("table:not(#equation *, #study *, .bars)").all():
        cells = re.findall(r"(?:^|\t)([\d,]+)(?: \(\d+%\))?(?=\t|$)", table.inner_text(), re.MULTILINE)
        if "Median" not in table.inner_text():  # of values, not of counts
            counts = np.unique([0, *(int(cell.replace(",", "")) for cell in cells)])
            found += [gap for gap in np.diff(counts) if gap < 10]
    sentences = " ".join(page.locator("p:not(#equation *, .note), li").all_inner_texts()).replace("label is 1", "")
    return found + re.findall(r"(?<![\w.,/-])[1-9](?![\w%/-]|[.,]\d| years?\b).{0,20}", sentences)


def test_no_count_is_small_and_none_can_be_had_by_subtraction(run, browser, tmp_path):
    quality = copy.deepcopy(run.quality)
    for step, lost in zip(quality["flow"], (0, 1, 4, 9), strict=False):
        step["patients"] -= lost
    quality["tables"]["observations"] |= {"set_aside": {"implausible value": 3}, "noted": {"odd": 1}}
    set_aside = found(rules.ROWS_SET_ASIDE, table="observations", reasons={"implausible value": 3}, has_lines=True)
    findings = as_json([set_aside, found(rules.INDEX_ROWS_UNKNOWN, rows=7)])
    quality["outcome_quality"]["confirmed"] = quality["follow_up"]["negatives_without_later_record"] = 2
    evaluation = run.evaluation | findings | {"confusion_matrix": {"0": {"0": 500, "1": 9}, "1": {"0": 1, "1": 25}}}
    (tmp_path / "report.html").write_text(
        evaluation_page(evaluation, run.study, run.model, quality, run.analysis), "utf-8"
    )
    page = opened(browser, tmp_path / "report.html")
    assert small_counts(page) == [] and "implausible value: under 10" in page.inner_text("#quality")
    page.set_content("<table><tr><td>a</td><td>120</td><td>1,204</td><td>1,200 (3%)</td></table><p>Only 7 left.</p>")
    assert small_counts(page) == [4, "7 left."]

    groups = pd.DataFrame(run.evaluation["subgroups"])
    assert groups.patients.isna().any()
    for name in ("patients", "positive_patients"):
        rest = run.evaluation["evaluated"][name] - groups.groupby("by")[name].sum()
        assert not groups[name].between(1, 9).any() and not rest.between(1, 9).any()
    assert not (groups.patients - groups.positive_patients).between(1, 9).any()
    assert all(0 < group["positive_share"] < 1 for group in run.analysis["label_bias"])


def test_it_prints_with_nothing_cut_off(run, browser):
    page = opened(browser, run.folder / "out/report.html", 688)  # A4 less its margins
    page.emulate_media(media="print")
    wide = "[...document.querySelectorAll('table, img')].filter(it => it.getBoundingClientRect().right > 689)"
    assert page.evaluate(f"{wide}.map(it => it.innerText)") == []
    assert page.locator("details").count() == 0  # a closed one would not print


def test_table_1_counts_each_patient_and_each_day_once(run):
    lines, rows = {line["title"]: line for line in run.evaluation["population"]["table"]}, run.rows
    ends = pd.to_datetime(rows.index_date) + pd.to_timedelta(rows.days, "D")
    years = (ends.groupby(rows.patient_id).max() - pd.Timestamp("2015-03-31")).dt.days / 365.25
    first, cases = rows.groupby("patient_id").head(1), rows.patient_id[rows.event == "outcome"].unique()
    assert lines["Person-years followed"]["everyone"] == pytest.approx(years.sum(), abs=5.5)
    assert lines["Patients"]["with_outcome"] == pytest.approx(len(cases), abs=5)
    assert lines["Age"]["with_outcome"] == first.age[first.patient_id.isin(cases)].quantile([0.25, 0.5, 0.75]).tolist()
    assert lines["diabetes"]["everyone"] == pytest.approx(first.has_diabetes.sum(), abs=5)


def test_a_condition_that_no_record_has_is_not_reported_as_absent(run):
    def titles(rows):
        return {line["title"] for line in describe_population(Rows(rows), run.study, run.quality)["table"]}

    assert titles(run.rows) - titles(run.rows.assign(has_diabetes=0)) == {"diabetes"}


def cautions(evaluation, quality, analysis):
    """Worked out afresh from an evaluation that a test has changed."""
    changed = {key: value for key, value in evaluation.items() if key != "findings"}
    return [each.message for each in all_findings(changed, quality, analysis)]


def test_subgroups_where_the_model_fails_are_among_the_cautions(run):
    evaluation = copy.deepcopy(run.evaluation)
    groups = {group["group"]: group["metrics"] for group in evaluation["subgroups"]}
    groups["80 and over"]["specificity"]["value"] = 0
    groups["F"]["observed_expected"] = {"value": 1.6, "interval": [1.3, 2.0]}
    groups["M"]["observed_expected"] = {"value": 1.6, "interval": [1.1, 2.0]}
    said = cautions(evaluation, run.quality, None)
    assert "Its risks are too low for this group: sex F (observed/expected 1.60)." in said
    assert any("flags nearly everyone" in each and "age 80 and over (specificity 0%)" in each for each in said)


def test_each_chart_is_a_figure_from_the_json_files(run):
    assert all(figures.figure(name, run.evaluation, run.analysis).axes[0].has_data() for name in figures.NAMES)
    for name, message in (("pie", "Choose from roc"), ("pearson", "one of the analyses")):
        with pytest.raises(InputError, match=message):
            figures.figure(name, run.evaluation)


@pytest.mark.parametrize("has_times", [True, False])
def test_the_printed_equation_gives_a_linear_models_risks(run, linear, study_with, browser, tmp_path, has_times):
    if not has_times:
        linear = fit(feature_table(2000).drop(columns=["days", "event"]), study_with(model="linear"))
    report = evaluation_page(run.evaluation, run.study, linear, run.quality, None)
    (tmp_path / "report.html").write_text(report, "utf-8")
    page, rows = opened(browser, tmp_path / "report.html"), feature_table(200, seed=4)
    levels = re.search(r"Levels: (.*?)\.(\s|$)", page.inner_text("#equation"))[1].split(", ")
    total = np.zeros(len(rows))
    for line in page.locator("#equation tbody tr").all_inner_texts():
        name, points = line.split("\t")
        values, adds = np.transpose([point.split(": ") for point in points.split("; ")])
        if len(values) == 1:
            total += float(adds[0]) * (rows[name].astype(str) == values[0])
        else:
            total += np.nan_to_num(np.interp(rows[name], values.astype(float), adds.astype(float)))
    total = np.exp(total) * np.exp(np.array(levels, float)).sum()
    assert ("1 / (1 + exp(-level - S))" in page.inner_text("#equation")) != has_times
    by_hand = 1 - np.exp(-total) if has_times else total / (1 + total)
    assert by_hand.to_numpy() == pytest.approx(linear.risk(rows), rel=0.005)


@pytest.mark.parametrize(
    ("text", "title", "predicts"),
    [
        (
            'horizon_days = 30\n[outcome]\nevent = "admission"',
            "30-day risk of admission",
            "The next inpatient stay within 30 days",
        ),
        (
            'horizon_years = 1\n[outcome]\nevent = "death"',
            "1-year risk of death",
            "Death within 1 year of the index date.",
        ),
    ],
)
def test_the_report_words_the_studys_own_question(tmp_path, text, title, predicts):
    (tmp_path / "study.toml").write_text(text)
    words = question_in_words(load_study(tmp_path / "study.toml"))
    assert words["title"] == title and words["predicts"].startswith(predicts) and "so far" not in words["for"]
    assert ("Death before it" in words["predicts"]) == ("admission" in text)


def test_many_lone_codes_beside_repeated_ones_are_a_caution(run):
    def is_cautioned(once, confirmed):
        outcome = {"patients": 100, "coded_once_though_seen_again": once, "confirmed": confirmed}
        return "rule-out" in " ".join(cautions(run.evaluation, run.quality | {"outcome_quality": outcome}, None))

    assert is_cautioned(40, 50) and not is_cautioned(5, 80) and not is_cautioned(95, 0)


def test_column_names_stay_text(browser, tmp_path):
    names = {
        "age": "<img src=x onerror=alert(1)>",
        "bmi": "$\\oops{$ 体重\x01",
        "label": "</title><script>",
        "sex": "x" * 200,
    }
    table = feature_table(400).drop(columns=["split", "weight", "days", "event"]).rename(columns=names)
    (tmp_path / "report.html").write_text(analysis_page(analyze(table, names["label"])), encoding="utf-8")
    text = opened(browser, tmp_path / "report.html", 360).inner_text("body")
    assert names["age"] in text and f"Analyses for {names['label']}" in text
