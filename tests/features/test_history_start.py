import pandas as pd

import heartline


def test_a_contact_from_before_the_historys_start_earns_nobody_an_earlier_row():
    """An export that keeps old records only for some patients would otherwise select its first rows by them."""
    patients = pd.DataFrame({"Id": ["kept", "cut"], "BIRTHDATE": "1950-01-01", "DEATHDATE": "", "GENDER": "F"})
    days = [(patient, f"{year}-12-01") for patient in patients.Id for year in range(2012, 2022)]
    readings = pd.DataFrame(days, columns=["PATIENT", "DATE"]).assign(CODE="8480-6", VALUE="130", UNITS="mm[Hg]")
    smoking = {"PATIENT": "kept", "DATE": "2005-03-01", "CODE": "72166-2", "VALUE": "Current every day smoker"}
    records = {
        "patients": patients,
        "observations": pd.concat([readings, pd.DataFrame([smoking | {"UNITS": ""}])]),
        "conditions": pd.DataFrame({"PATIENT": ["cut"], "START": "2015-01-01", "CODE": "E11.9"}),
    }
    rows = heartline.features(records, study={"history_years": 10}, quiet=True).groupby("patient_id").first()
    assert rows.index_date["kept"] == rows.index_date["cut"] and rows.has_smoking["kept"] == 1
