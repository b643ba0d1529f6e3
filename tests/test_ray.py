"""Simulations on a real two-node Ray cluster, on loopback."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fedra

JOB = {"training": {"rounds": 3}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("ray")
    # Without this file Ray asks the cloud metadata services where it runs, even with its usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray
        from ray.cluster_utils import Cluster

        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            nodes.add_node(**node)
            ray.init(address=nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield ray
        finally:
            ray.shutdown()
            nodes.shutdown()


class Walks:
    def __init__(self, index, notes=None):
        self.index, self.notes = index, notes

    def fit(self, weights, context):
        if self.notes:
            self.note(context)
        step = np.random.default_rng(context.seed).normal(size=1000).astype(np.float32)
        context.state["last"] = step + context.state.get("last", np.float32(0))
        return {"w": weights["w"] + context.state["last"]}, 1 + self.index, {}

    def note(self, context):
        Path(self.notes, sys.modules["ray"].get_runtime_context().get_node_id()).touch()
        # Otherwise the node that starts first may do all the work.
        deadline = time.monotonic() + 20
        while context.round == 1 and len(os.listdir(self.notes)) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        killed = Path(self.notes, "killed")
        if (self.index, context.round) == (5, 2) and not killed.exists():
            killed.touch()
            os._exit(1)


@pytest.mark.parametrize("extra", [{}, {"secure_aggregation": {"enabled": True}}])
def test_ray_gives_the_same_weights_even_when_it_loses_a_worker(cluster, tmp_path, extra):
    def simulate(name, client=Walks, **options):
        initial = {"w": np.zeros(1000, np.float32)}
        return fedra.simulate(JOB | extra, client, clients=8, initial=initial, out=tmp_path / name, **options)

    notes = tmp_path / "notes"
    notes.mkdir()
    spread = simulate("ray", lambda index: Walks(index, notes), executor="ray")
    for workers in 1, 2:
        np.testing.assert_array_equal(spread.weights["w"], simulate(str(workers), workers=workers).weights["w"])
    assert [record["reported"] for record in spread.rounds] == [8, 8, 8]
    assert {path.name for path in notes.iterdir()} == {"killed"} | {node["NodeID"] for node in cluster.nodes()}
