"""The wheel, as a user installs it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.conftest import ROOT


def test_it_imports_beside_a_users_files_with_our_folders_names(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "--system-certs", "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name} == {"heartline"}
    (tmp_path / "pipeline").mkdir()
    for name in ("training.py", "processing.py", "pipeline/__init__.py", "cohort.py", "common.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    code = "import heartline.training.train, heartline.cohort.store.steps; heartline.run; print(heartline.__file__)"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path / "installed")), done.stderr
