"""The heavy suites: Fedra's command against other people's software and a real network stack."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def binary():
    subprocess.run(["cargo", "build", "--locked", "--workspace", "--lib", "--tests"], cwd=ROOT, check=True)
    return ROOT / "target/debug/fedra"


@pytest.fixture
def fedra(binary, tmp_path):
    """Runs the command in the test's folder, and returns what it prints."""

    def run(*arguments):
        done = subprocess.run([binary, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def hospitals(tmp_path):
    """The example's job and files, in the test's folder."""
    shutil.copytree(ROOT / "examples/hospitals", tmp_path, dirs_exist_ok=True)
    return tmp_path
