"""A long run's growth: the coordinator's memory, and a private round's time. Needs Linux and a release build."""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

FEDRA = Path(__file__).resolve().parents[1] / "target/release/fedra"
JOB = """
data = { label = "y", features = ["x"], positive = [1], negative = [0], ranges.x = [0, 10] }
"""
PRIVATE = """privacy = { unit = "record", epsilon = 3 }"""


def federate(rounds: int, settings: str) -> tuple[list[float], list[tuple[int, int]]]:
    """Each round's seconds, and now and then the rounds done with the coordinator's resident KiB."""
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"127.0.0.1:{listener.getsockname()[1]}"
        Path(folder, "job.toml").write_text(f"{JOB}training.rounds = {rounds}\n{settings}")
        Path(folder, "rows.csv").write_text(
            "x,y\n" + "".join(f"{row % 10},{int(row % 10 > row % 7)}\n" for row in range(200))
        )

        def start(command: str) -> subprocess.Popen[str]:
            environment = os.environ | {"NO_PROXY": "*"}
            return subprocess.Popen(
                [FEDRA, *command.split()],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )

        invitation, _ = start(f"invite site --home home --url https://{address}").communicate()
        serve = start(f"serve job.toml --home home --listen {address} --out run")
        site = start(f"join {invitation} --home site --data rows.csv --out model")
        log, sizes = Path(folder, "run/rounds.jsonl"), []
        while serve.poll() is None:
            resident = int(Path(f"/proc/{serve.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
            sizes.append((log.read_bytes().count(b"\n") if log.exists() else 0, resident))
            time.sleep(0.5)
        assert (serve.returncode, site.wait()) == (0, 0)
        return [json.loads(line)["seconds"] for line in log.read_text().splitlines()], sizes


if __name__ == "__main__":
    sizes = federate(20_000, "")[1]
    (first, before), *_, (last, after) = (size for size in sizes if 8000 < size[0] < 20_000)
    growth = (after - before) / (last - first)
    print(f"Coordinator: {before} KiB at round {first}, {after} KiB at {last}: {growth:.2f} KiB a round")
    seconds = federate(5000, PRIVATE)[0]
    early, late = (1000 * statistics.mean(part) for part in (seconds[200:700], seconds[-500:]))
    print(f"A private round: {early:.1f} ms early in the run, {late:.1f} ms at its end")
