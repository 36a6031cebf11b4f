from tests.processing.conftest import build, new_folder, study_from  # noqa: F401
