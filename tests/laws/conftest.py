import random
from types import SimpleNamespace

import pytest

import heartline
from heartline.training.scoring.serve import create_app
from tests.laws.cohorts import RECORDS_STUDY, SEED, TABLES, clinic
from tests.processing.records import write_synthea


@pytest.fixture(scope="module", autouse=True)
def empty_registry(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEARTLINE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def chance():
    return random.Random(SEED)


def trained_on(data, study):
    rows = heartline.features(data, study=study, quiet=True)
    model = heartline.fit(rows)
    return {"study": study, "rows": rows, "model": model, "server": create_app(model.risk_model).test_client()}


@pytest.fixture(scope="session")
def of_records(tmp_path_factory):
    """The clinic's records, their folder, and their model and its server."""
    records = clinic(700)
    folder = write_synthea(records, tmp_path_factory.mktemp("clinic"))
    return SimpleNamespace(records=records, folder=folder, **trained_on(folder, RECORDS_STUDY))


@pytest.fixture(scope="session", params=TABLES)
def of_table(request):
    """Each kind of table, with its model and that model's server."""
    make, study = TABLES[request.param]
    table = make(400, SEED)
    return SimpleNamespace(table=table, **trained_on(table, study))
