"""Programs that were written against the release run unchanged against this tree."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from conftest import RELEASED, ROOT


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "suite, needs",
    [
        ("python/tests", "numpy"),
        ("tests/test_torch_adapter.py", "torch"),
        ("tests/test_flower_adapter.py", "flwr"),
        ("tests/test_ray.py", "ray"),
    ],
)
def test_the_released_python_tests(suite, needs, tmp_path):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed; .ci/run installs it")
    # A copy without the released package, so that only this tree's can be imported.
    for folder in ["python/tests", "tests", "examples"]:
        shutil.copytree(RELEASED / folder, tmp_path / folder)
    run(sys.executable, "-m", "pytest", "--quiet", suite, cwd=tmp_path, PYTHONPATH=str(ROOT / "target/compat/python"))


@pytest.mark.parametrize("example, feature", [("own_trainer", "coordinator"), ("device", "models")])
def test_the_released_rust_examples(example, feature, tmp_path):
    (tmp_path / "src").mkdir()
    shutil.copy(RELEASED / f"crates/fedra/examples/{example}.rs", tmp_path / "src/main.rs")
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    (tmp_path / "Cargo.toml").write_text(f"""
        package = {{ name = "{example}", edition = "2024" }}
        profile.dev.debug = false
        lints.rust.warnings = "deny"
        dependencies.fedra = {{ path = "{ROOT}/crates/fedra", default-features = false, features = ["{feature}"] }}
    """)
    target = ROOT / "target"  # Most dependencies are built there already.
    run("cargo", "build", cwd=tmp_path, CARGO_TARGET_DIR=str(target))
    if example == "own_trainer":
        assert "intercept and slope: [0.500, 0.800]" in run(target / "debug/own_trainer", cwd=tmp_path)
