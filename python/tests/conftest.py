import socket
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """Runs without `out` land under the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "*")
    return tmp_path


@pytest.fixture
def command():
    def run(*arguments):
        done = subprocess.run([sys.executable, "-m", "fedra", *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def federation(command):
    """An address, and invitations for sites with the names that a simulation gives."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    names = [f"client-{index}" for index in range(3)]
    return address, command("invite", *names, "--home", "home", "--url", f"https://{address}").split()
