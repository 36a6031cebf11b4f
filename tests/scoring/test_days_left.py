import pytest

import heartline
from benchmarks.readmission import study_of
from benchmarks.simulate_stays import hospital
from heartline.training.scoring.serve import create_app


@pytest.mark.slow
def test_a_list_the_server_and_an_explanation_give_the_risk_for_the_days_left(tmp_path, monkeypatch):
    monkeypatch.setenv("HEARTLINE_HOME", str(tmp_path))
    tables, _ = hospital(800)
    model = heartline.fit(heartline.features(tables, study=study_of(90, training={"model": "linear"}), quiet=True))
    listed = model.score(tables, as_of="2023-06-30", quiet=True)
    assert listed.flagged.equals((listed.risk >= model.threshold).astype(int))
    late = listed.loc[listed.days_left.idxmin()]
    assert late.days_left == 90 - (late.as_of - late.index_date).days and late.risk < late.risk_at_index / 3

    own = {name: table[table.iloc[:, 0] == late.patient_id] for name, table in tables.items()}
    request = {name: table.astype("string").fillna("").to_dict("records") for name, table in own.items()}
    server = create_app(model.risk_model).test_client()
    [served] = server.post("/invocations", json=request | {"as_of": "2023-06-30"}).json["predictions"]
    explained = vars(model.explain(tables, late.patient_id, as_of="2023-06-30"))
    for name in ("risk", "risk_at_index", "days_left", "flagged"):
        assert served[name] == explained[name] == late[name]
