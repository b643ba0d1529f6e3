"""The heavy suites: Fedra's command against other people's software and a real network stack."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MOBILE = ROOT / "target/mobile"
HOSPITALS = ["cleveland", "hungary", "long-beach", "switzerland"]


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


@pytest.fixture(scope="session")
def java(binary):
    compiler = ROOT / "target/kotlin/libexec/kotlin/bin/kotlinc"
    environment = os.environ | ({"KOTLINC": str(compiler)} if compiler.exists() else {})
    subprocess.run([ROOT / "examples/kotlin/build.sh", "tests/OwnTrainer.kt"], env=environment, check=True)
    return ["java", f"-Djna.library.path={MOBILE}", "-cp", f"{MOBILE}/example.jar:/usr/share/java/jna.jar"]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command, **environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def invite(fedra, *names):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    invitations = fedra("invite", *names, "--home", "home", "--url", f"https://{address}").split()
    return ["serve", "job.toml", "--home", "home", "--listen", address, "--out", "run"], invitations
