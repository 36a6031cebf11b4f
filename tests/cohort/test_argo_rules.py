"""ARGO's rules between fields: those that we know, and a dictionary's scripts. The scripts here are our own."""

import json

import pytest

from heartline.cohort.targets import argo_scripts
from heartline.cohort.targets.argo import Argo
from heartline.cohort.targets.argo_fields import read_dictionary
from heartline.common.errors import InputError
from tests.cohort.helpers import table

DONOR = {"submitter_donor_id": "D1", "vital_status": "Deceased", "cause_of_death": "Unknown", "survival_time": 100}
DONOR["primary_site"] = "Breast"
DIAGNOSIS = {"submitter_primary_diagnosis_id": "X", "age_at_diagnosis": 50, "cancer_type_code": "C50"}
DIAGNOSIS["lymph_nodes_examined_status"] = "No"
TREATMENT = {"submitter_treatment_id": "T", "submitter_primary_diagnosis_id": "X", "treatment_type": "Ablation"}


def errors(target, packet):
    return {path[-1]: message for path, message, level in target.add(packet) if level == "error"}


@pytest.mark.parametrize(
    ("diagnosis", "treatment", "wrong"),
    [
        ({}, {"treatment_start_interval": 90, "treatment_duration": 10}, set()),
        ({}, {"treatment_start_interval": 101}, {"treatment_start_interval"}),
        ({}, {"treatment_start_interval": 90, "treatment_duration": 30}, {"treatment_duration"}),
        ({"age_at_diagnosis": -1}, {"treatment_duration": -3}, {"age_at_diagnosis", "treatment_duration"}),
        ({"clinical_stage_group": "Stage II"}, {}, {"clinical_tumour_staging_system"}),
        (
            {"clinical_tumour_staging_system": "AJCC 8th edition", "clinical_t_category": "T1"},
            {},
            {"clinical_n_category", "clinical_m_category", "clinical_stage_group"},
        ),
        (
            {"clinical_tumour_staging_system": "FIGO", "clinical_stage_group": "Stage I", "clinical_t_category": "T1"},
            {},
            {"clinical_t_category"},
        ),
    ],
)
def test_staging_and_time_are_checked_without_a_dictionary(diagnosis, treatment, wrong):
    packet = DONOR | {"primary_diagnosis": DIAGNOSIS | diagnosis, "treatment": TREATMENT | treatment}
    assert set(errors(Argo(None, "P"), packet)) == wrong


FAULTY = {
    "bar-in-text": "cancer_type_additional_information",
    "chemo-treatment-no-drug-row": "treatment_type",
    "diagnosis-id-shared-by-two-donors": "submitter_primary_diagnosis_id",
    "drug-row-under-transplant-treatment": "treatment_type",
    "lost-after-unknown-event": "lost_to_followup_after_clinical_event_id",
    "same-drug-twice": "drug_rxnormcui",
    "sample-shared-by-two-donors": "submitter_sample_id",
    "specimen-both-tumour-and-normal": "tumour_normal_designation",
    "specimen-not-registered": "submitter_specimen_id",
    "tumour-never-staged": "clinical_tumour_staging_system",
    "tumour-specimen-no-grade-or-histology": "tumour_histological_type",
    "two-genders": "gender",
}


@pytest.fixture
def case(shared, run_map):
    return lambda name: run_map(shared / "faults/argo" / name / "m.yml", shared / "faults/argo" / name / "s")


@pytest.mark.parametrize("name", FAULTY)
def test_a_submission_that_the_portal_refuses(case, name):
    assert case(name).at("error")[0]["field"].rpartition(".")[2] == FAULTY[name]


def test_text_reaches_the_portal_unchanged(case, tmp_path):
    assert case("apostrophe").at("error") == []
    assert table(tmp_path / "out/primary_diagnosis.tsv")[0]["cancer_type_additional_information"] == "-ve margins"
    findings = Argo(None, "P").add(DONOR | {"hrt_type": "=1+1"})
    assert [level for path, _, level in findings if path == ("hrt_type",)] == ["warning"]


SAMPLE = {"gender": "Male", "submitter_specimen_id": "K", "submitter_sample_id": "M", "sample_type": "Total DNA"}
SAMPLE |= {"specimen_tissue_source": "Plasma", "tumour_normal_designation": "Normal", "specimen_type": "Normal"}
SPECIMEN = {"submitter_specimen_id": "K", "submitter_primary_diagnosis_id": "X", "specimen_acquisition_interval": 5}
SPECIMEN["specimen_anatomic_location"] = "C42.0"
FOLLOW_UP = {"submitter_follow_up_id": "F", "interval_of_followup": 400, "disease_status_at_followup": "Stable"}
FOLLOW_UP |= {"submitter_primary_diagnosis_id": "X", "submitter_treatment_id": "T"}
SURGERY = {"submitter_treatment_id": "T", "surgery_type": "Biopsy", "submitter_specimen_id": "K"}
RADIATION = {
    "submitter_treatment_id": "T",
    "radiation_therapy_modality": "Photon",
    "radiation_therapy_type": "External",
}
RADIATION |= {"radiation_therapy_fractions": 5, "radiation_therapy_dosage": 26, "anatomical_site_irradiated": "Lung"}
SOUND = {"submitter_donor_id": "D1", "vital_status": "Alive", "primary_site": "Breast"}
SOUND |= {"sample_registration": [SAMPLE], "primary_diagnosis": [DIAGNOSIS], "specimen": [SPECIMEN]}
SOUND["treatment"] = [TREATMENT | {"treatment_type": "Surgery|Radiation therapy", "treatment_start_interval": 30}]
SOUND |= {"surgery": [SURGERY], "radiation": [RADIATION], "follow_up": [FOLLOW_UP]}
LOST, BOOST = "lost_to_followup_after_clinical_event_id", "reference_radiation_treatment_id"


@pytest.mark.parametrize(
    ("changes", "wrong"),
    [
        ({}, []),
        ({LOST: "F"}, []),
        ({LOST: "T"}, ["interval_of_followup"]),
        (
            {
                LOST: "F",
                "primary_diagnosis": [
                    DIAGNOSIS,
                    DIAGNOSIS | {"submitter_primary_diagnosis_id": "Y", "age_at_diagnosis": 60},
                ],
            },
            ["age_at_diagnosis"],
        ),
        ({"follow_up": [FOLLOW_UP | {"interval_of_followup": 30}]}, ["interval_of_followup"]),
        ({"specimen": [SPECIMEN | {"percent_necrosis": 0.1}]}, ["percent_necrosis"]),
        ({"surgery": [SURGERY | {"submitter_specimen_id": "K9"}]}, ["submitter_specimen_id"]),
        (
            {"surgery": [SURGERY, {"submitter_treatment_id": "T", "surgery_type": "Lobectomy"}]},
            ["surgery_type", "submitter_specimen_id"],
        ),
        ({"radiation": []}, ["treatment_type"]),
        ({"radiation": [RADIATION, RADIATION]}, ["radiation_therapy_modality"]),
        ({"radiation": [RADIATION | {"radiation_boost": "Yes", BOOST: "T"}]}, []),
        ({"radiation": [RADIATION | {"radiation_boost": "Yes", BOOST: "T9"}]}, [BOOST]),
        ({"exposure": [{"opiate_use": "No"}, {"opiate_use": "Yes"}]}, ["submitter_donor_id"]),
        ({"biomarker": [{"submitter_follow_up_id": "F9"}]}, ["submitter_follow_up_id"]),
    ],
)
def test_rules_between_tables(changes, wrong):
    assert list(errors(Argo(None, "P"), SOUND | changes)) == wrong


@pytest.mark.parametrize(
    ("event", "key"),
    [
        ("treatment", "treatment_start_interval"),
        ("follow_up", "interval_of_followup"),
        ("specimen", "specimen_acquisition_interval"),
    ],
)
def test_an_event_may_be_on_the_day_of_death_and_no_later(event, key):
    def errors_on(day):
        rows = {"treatment": SOUND["treatment"][0], "follow_up": FOLLOW_UP, "specimen": SPECIMEN}
        packet = SOUND | DONOR | {"survival_time": 500, "follow_up": [], event: [rows[event] | {key: day}]}
        return errors(Argo(None, "P"), packet)

    assert errors_on(500) == {}
    assert errors_on(501) == {key: "is after the death, by survival_time"}


def test_a_treatment_may_last_until_the_day_of_death():
    def errors_after(days):
        treatment = TREATMENT | {"treatment_start_interval": 90, "treatment_duration": days}
        return list(errors(Argo(None, "P"), DONOR | {"primary_diagnosis": DIAGNOSIS, "treatment": treatment}))

    assert (errors_after(11), errors_after(12)) == ([], ["treatment_duration"])  # days 90 to 100 are eleven


def test_each_donor_is_registered_with_ids_of_their_own():
    target = Argo(None, "P")
    target.mapped_keys = {"sample_registration"}
    assert errors(target, SOUND) == {}
    other = DONOR | {"submitter_donor_id": "D2", "sample_registration": SAMPLE | {"submitter_sample_id": "M2"}}
    assert list(errors(target, other)) == ["submitter_specimen_id"]
    assert list(errors(target, DONOR | {"submitter_donor_id": "D3"})) == ["sample_registration"]


def test_the_compiled_dictionary_is_the_same_as_its_checkout(dictionary, tmp_path):
    schemas = [json.loads(file.read_text()) for file in sorted(dictionary.glob("schemas/*.json"))]
    references = {file.stem: json.loads(file.read_text()) for file in dictionary.glob("references/*.json")}
    (file := tmp_path / "dictionary.json").write_text(json.dumps([{"schemas": schemas, "references": references}]))
    assert read_dictionary(file) == read_dictionary(dictionary)
    file.write_text("[]")
    with pytest.raises(InputError, match="one dictionary"):
        read_dictionary(file)


def test_a_compiled_dictionary_brings_its_scripts(tmp_path):
    weight = {"name": "weight", "valueType": "number", "restrictions": {"script": "#/script/donor/weight"}}
    scripts = {"donor": {"weight": ["(function (inputs) { return {valid: inputs.$field > 2, message: 'low'}; })"]}}
    whole = {"schemas": [{"name": "donor", "fields": [weight]}], "references": {"script": scripts}}
    (tmp_path / "dictionary.json").write_text(json.dumps(whole))
    assert errors(Argo(tmp_path / "dictionary.json", None), {"weight": 1}) == {"weight": "breaks ARGO's rule: low"}


@pytest.fixture
def with_scripts(tmp_path):
    """A dictionary whose field `weight` names the script donor/weight."""

    def make(script="#/script/donor/weight", **files):
        fields = [{"name": name, "valueType": "string"} for name in ("submitter_donor_id", "note", "absent")]
        fields.append({"name": "sites", "valueType": "string", "isArray": True})
        fields.append({"name": "diet", "valueType": "string", "restrictions": {"codeList": ["Vegan", "Other"]}})
        fields.append({"name": "weight", "valueType": "number", "restrictions": {"script": script}})
        (tmp_path / "schemas").mkdir()
        (tmp_path / "schemas/donor.json").write_text(json.dumps({"fields": fields}))
        for name, source in files.items():
            file = tmp_path / argo_scripts.FOLDER / f"{name.replace('__', '/')}.js"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        return Argo(tmp_path, None)

    return make


def rule(body):
    return f"/* A rule. */\nconst rule = () =>\n  (function (inputs) {{ {body} }});\nmodule.exports = rule;"


def weighing(weight, **more):
    return {"submitter_donor_id": f"D{weight}", "weight": weight, **more}


def test_a_script_gets_its_row_as_the_portal_types_it(with_scripts):
    test = "$name === 'weight' && $field === 70.5 && $row.sites[1] === 'b' && $row.diet === 'Vegan'"
    test += " && 'absent' in $row && $row.absent === undefined"
    target = with_scripts(donor__weight=rule(f"const {{$row, $name, $field}} = inputs; return {{valid: {test}}};"))
    assert target.caveat is None
    assert errors(target, weighing("70.5", sites="a|b", diet="vegan")) == {}
    assert list(errors(target, weighing("71", sites="a|b", diet="vegan"))) == ["weight"]


def test_scripts_of_both_forms_are_required_and_run_in_turn(with_scripts):
    target = with_scripts(
        donor__weight="module.exports = [require('./base/low'), require('../common/high.js')];",
        donor__base__low="module.exports = ($field, $row) =>\n"
        " (function () { return {valid: $field > 2, message: 'low'}; })();",
        common__high=rule("undeclared = 1; return {valid: inputs.$field < 400, message: 'high'};"),
    )
    assert [errors(target, weighing(weight)).get("weight") for weight in (1, 70, 500)] == [
        "breaks ARGO's rule: low",
        None,
        "breaks ARGO's rule: high",
    ]


def test_a_script_can_stand_in_the_table_itself(with_scripts):
    target = with_scripts(["(function (inputs) { return {valid: !inputs.$field, message: 'none'}; })"])
    assert errors(target, weighing(5)) == {"weight": "breaks ARGO's rule: none"}


def test_a_scripts_message_keeps_only_the_words_of_code_lists(with_scripts):
    message = "`'${inputs.$row.diet}' and ${inputs.$field} in ${inputs.$row.note.toLowerCase()}: see 'diet'.`"
    target = with_scripts(donor__weight=rule(f"return {{valid: false, message: {message}}};"))
    found = errors(target, weighing(70, note="Ann Example", diet="Vegan"))
    assert found == {"weight": "breaks ARGO's rule: 'Vegan' and ... in ...: see 'diet'"}


def test_a_script_can_reach_nothing_outside(with_scripts):
    names = "['std', 'os', 'process', 'fetch', 'XMLHttpRequest', 'setTimeout', 'print', 'Deno']"
    target = with_scripts(donor__weight=rule(f"return {{valid: !{names}.some(name => name in globalThis)}};"))
    assert errors(target, weighing(1)) == {}


def test_a_script_that_fails_passes_no_row(with_scripts):
    target = with_scripts(donor__weight=rule("return inputs.$row.absent.trim();"))
    assert errors(target, weighing(1)) == {"weight": argo_scripts.FAILED}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (rule("for (;;) { try { for (;;); } catch (error) {} }"), "more than"),
        (rule("return {valid: /(a+)+$/.test('a'.repeat(60) + 'b')};"), "more than"),
        ("for (;;);", "more than"),
        (rule("const all = []; for (;;) all.push(new ArrayBuffer(2 ** 26));"), "memory"),
        ("const fs = require('fs');", r"fs\.js is missing"),
        ("module.exports = (", "SyntaxError"),
    ],
)
def test_a_script_that_cannot_run_stops_the_work(with_scripts, monkeypatch, source, reason):
    monkeypatch.setattr(argo_scripts, "SECONDS", 0.1 if reason == "more than" else 5)
    with pytest.raises(InputError, match=reason):
        errors(with_scripts(donor__weight=source), weighing(1))


def test_a_dictionary_without_its_scripts_says_so(with_scripts):
    assert "1 of ARGO's rules between fields were not run" in with_scripts().caveat
