"""Deployed runs over a real network stack. They need Linux and root, and never leave this machine."""

import json
import os
import subprocess
import time

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="namespaces need root")

SITES = ["cleveland", "hungary", "long-beach", "switzerland"]


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def eventually(happened):
    deadline = time.monotonic() + 180
    while not happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Hosts:
    """Two namespaces joined by a cable, with no other way out."""

    def __init__(self, binary, folder):
        self.binary, self.folder, self.processes = binary, folder, []
        self.centre, self.edge = (f"fedra-{side}-{os.getpid()}" for side in ["centre", "edge"])

    def start(self, host, name, *command, **variables):
        with open(self.folder / f"{name}.log", "w") as log:
            environment = {"PATH": os.environ["PATH"], **variables}
            command = ["ip", "netns", "exec", host, *command]
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log))
        return self.processes[-1]

    def serve(self, address, *arguments):
        command = ["serve", "job.toml", "--home", "home", "--listen", address, *arguments]
        return self.start(self.centre, "serve", self.binary, *command)

    def join(self, fedra, address, **variables):
        invitations = fedra("invite", *SITES, "--home", "home", "--url", address).split()
        return [
            self.start(
                self.edge, site, self.binary, "join", invitation, "--home", site, "--data", f"{site}.csv", **variables
            )
            for site, invitation in zip(SITES, invitations, strict=True)
        ]

    def drop(self, condition):
        rules = (
            "add table inet t; add chain inet t c { type filter hook input priority 0; }; "
            f"flush chain inet t c; add rule inet t c {condition} counter drop"
        )
        for host in [self.centre, self.edge]:
            sh(f"ip netns exec {host} nft '{rules}'")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def rounds(self, run="run"):
        log = self.folder / run / "rounds.jsonl"
        return log.read_text().count("\n") if log.exists() else 0

    def finish(self, processes):
        assert [process.wait(240) for process in processes] == [0] * len(processes), self.log("serve")


@pytest.fixture
def hosts(binary, hospitals):
    hosts = Hosts(binary, hospitals)
    sh(f"ip netns add {hosts.centre} && ip netns add {hosts.edge}")
    try:
        sh(f"ip -n {hosts.centre} link add cable type veth peer name cable netns {hosts.edge}")
        for host, address in [(hosts.centre, "10.77.0.1"), (hosts.edge, "10.77.0.2")]:
            sh(f"ip -n {host} address add {address}/24 dev cable")
            sh(f"ip -n {host} link set cable up && ip -n {host} link set lo up")
        yield hosts
    finally:
        for process in hosts.processes:
            process.kill()
        sh(f"ip netns delete {hosts.centre} && ip netns delete {hosts.edge}")


def assert_same_as_simulated(fedra, folder, run, *arguments):
    fedra("simulate", "job.toml", "--out", "simulated", *arguments)
    assert (folder / run / "model.safetensors").read_bytes() == (folder / "simulated/model.safetensors").read_bytes()
    fedra("verify", run, "--home", "hungary")


def test_a_run_survives_packet_loss_and_a_partition(fedra, hosts):
    job = ["--set", "training.rounds=20"]
    hosts.drop("numgen random mod 100 < 5")
    sites = hosts.join(fedra, "10.77.0.1:7443")
    serve = hosts.serve("10.77.0.1:7443", "--out", "run", *job)
    eventually(lambda: hosts.rounds() >= 3)
    assert "counter packets 0 " not in sh(f"ip netns exec {hosts.centre} nft list ruleset")
    hosts.drop("iifname cable")
    eventually(
        lambda: (
            hosts.log("serve").count("disconnected") >= 4
            and "trying again" in hosts.log("hungary").split("trained")[-1]
        )
    )
    assert hosts.rounds() < 20
    hosts.drop("numgen random mod 100 < 5")
    hosts.finish([*sites, serve])
    assert_same_as_simulated(fedra, hosts.folder, "run", *job)


def test_a_run_goes_through_an_http_proxy(fedra, hosts):
    (hosts.folder / "proxy.conf").write_text("Port 3128\nListen 10.77.0.1\nConnectPort 7443\nBasicAuth ward secret\n")
    hosts.start(hosts.centre, "proxy", "tinyproxy", "-d", "-c", "proxy.conf")
    # The coordinator listens on its own host's loopback, which the sites can reach only through the proxy.
    sites = hosts.join(fedra, "127.0.0.1:7443", HTTPS_PROXY="http://ward:secret@10.77.0.1:3128")
    hosts.finish([*sites, hosts.serve("127.0.0.1:7443", "--out", "run")])
    assert_same_as_simulated(fedra, hosts.folder, "run")

    command = [hosts.binary, "join", "--home", "hungary", "--data", "hungary.csv", "--patience", "0s"]
    assert hosts.start(hosts.edge, "wrong", *command, HTTPS_PROXY="http://ward:guess@10.77.0.1:3128").wait(60) == 1
    assert "HTTPS_PROXY" in hosts.log("wrong")


@pytest.mark.parametrize("kibibytes", [300, 444, 700])
def test_a_full_disk_loses_no_committed_round(fedra, hosts, kibibytes):
    disk = hosts.folder / "disk"
    disk.mkdir()
    sh(f"mount -t tmpfs -o size={kibibytes}k tmpfs {disk}")
    try:
        sites = hosts.join(fedra, "10.77.0.1:7443")
        assert hosts.serve("10.77.0.1:7443", "--out", "disk/run").wait(120) == 1
        committed = hosts.log("serve").count(" committed round=")
        assert 0 < committed < 50 and "the same command resumes" in hosts.log("serve")
        sh(f"mount -o remount,size=50m {disk}")
        hosts.finish([*sites, hosts.serve("10.77.0.1:7443", "--out", "disk/run", "--log", "json")])
        assert json.loads(hosts.log("serve").splitlines()[0])["rounds_done"] >= committed
        assert_same_as_simulated(fedra, hosts.folder, "disk/run")
    finally:
        sh(f"umount --lazy {disk}")
