"""Two builds of the command, and a folder of jobs and data for them. `compat/run` makes the builds."""

import json
import os
import random
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
RELEASED = Path(os.environ["FEDRA_RELEASED"])

IMAGES = """
data.format = "idx"
model = { kind = "mlp", hidden = [24] }
training = { rounds = 4, clients_per_round = 10, batch_size = 8 }
simulation = { data = "images", partition = { kind = "iid", clients = 30 } }
"""
TEXT = """
data = { format = "text", text = "line" }
model = { kind = "lstm", hidden = [8] }
training.rounds = 2
simulation = { data = "lines.csv", partition = { kind = "column", by = "speaker" } }
"""


class Build:
    def __init__(self, tree, folder):
        self.binary, self.folder = tree / "target/release/fedra", folder

    def start(self, *arguments):
        return subprocess.Popen(
            [self.binary, *arguments],
            cwd=self.folder,
            env=os.environ | {"NO_PROXY": "*"},
            stdout=subprocess.PIPE,
            stderr=open(self.folder / "stderr", "a"),
            text=True,
        )

    def run(self, *arguments):
        return subprocess.run([self.binary, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=600)

    def ok(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout


def job_arguments(mode):
    """`JOB key=value ...` as the command takes it."""
    job, *overrides = mode.split()
    return [f"{job}.toml", *(word for override in overrides for word in ("--set", override))]


def untimed(text):
    return {key: value for key, value in json.loads(text).items() if key != "seconds"}


def write_images(folder, generator):
    folder.mkdir()
    for prefix, count in [("train", 900), ("t10k", 100)]:
        labels = [generator.randrange(4) for _ in range(count)]
        pixels = [150 * (at // 16 == label) + generator.randrange(100) for label in labels for at in range(256)]
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 16, 16) + bytes(pixels))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + bytes(labels))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("data"), random.Random(1)
    shutil.copytree(RELEASED / "examples/hospitals", folder, dirs_exist_ok=True)
    for name, source in [("table", "job"), ("declared", "private")]:
        job = (folder / f"{source}.toml").read_text().split("[secure_aggregation]")[0]
        job = job.replace('"linear"', '"mlp"').replace("rounds = 50", "rounds = 5").replace("rounds = 20", "rounds = 5")
        sites = (folder / "job.toml").read_text().split("[simulation.sites]")[1]
        (folder / f"{name}.toml").write_text(f"{job}[simulation.sites]{sites}")
    write_images(folder / "images", generator)
    words = ["to", "be", "or", "not", "é"]
    lines = [f"{row % 4},{' '.join(generator.choices(words, k=6))}\n" for row in range(80)]
    (folder / "lines.csv").write_text("speaker,line\n" + "".join(lines))
    (folder / "images.toml").write_text(IMAGES)
    (folder / "text.toml").write_text(TEXT)
    (folder / "external.toml").write_text('model.kind = "external"\n')
    return folder


@pytest.fixture
def desk(data, tmp_path):
    return shutil.copytree(data, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def old(desk):
    return Build(RELEASED, desk)


@pytest.fixture
def new(desk):
    return Build(ROOT, desk)
