import shutil
from pathlib import Path

import pytest

from heartline.cohort.mapping.map_step import map_cohort


@pytest.fixture
def example(tmp_path):
    """A copy of the example cohort, to change at will."""
    return shutil.copytree(Path(__file__).parents[2] / "examples" / "cohort", tmp_path / "example")


@pytest.fixture
def run_map(tmp_path):
    def run(manifest, *inputs, **options):
        return map_cohort(manifest, inputs, tmp_path / "out", tmp_path / ".heartline", **options)

    return run


@pytest.fixture
def mapped(tmp_path, run_map):
    """Map sheets given as text, or as functions that write them.

    The identifier is `id`, and `functions` is the source of the module `f`.
    """

    def run(template, *, manifest="", functions="", schema="none", **sheets):
        folder = tmp_path / "sheets"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, content in sheets.items():
            file = folder / (name if "." in name else f"{name}.csv")
            content(file) if callable(content) else file.write_text(content, "utf-8")
        (tmp_path / "template.csv").write_text(template, "utf-8")
        (tmp_path / "f.py").write_text(functions)
        keys = f"mapping: template.csv\nidentifier: id\nschema: {schema}\n{manifest}\n"
        keys += "functions: [f]\n" if functions else ""
        (tmp_path / "manifest.yml").write_text(keys)
        return run_map(tmp_path / "manifest.yml", folder)

    return run


@pytest.fixture(scope="session")
def dictionary(shared):
    return shared / "cohort" / "schemas" / "argo-dictionary-1.28"
