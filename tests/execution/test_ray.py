"""Real Ray clusters run in a network namespace, where any attempt to leave loopback fails the test."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from shinpan.execution.ray import WorkerResources, worker_resources
from shinpan.suite.schema import Suite
from tests.support import namespace

CPU_NODE, GPU_NODE, HEAD = {"CPU": 8}, {"CPU": 8, "GPU": 2}, {"memory": 1}


def run_scenario(name, *arguments):
    if not namespace.is_available():
        pytest.skip("needs `unshare` and Linux user namespaces")
    command = namespace.on_loopback_only(
        sys.executable, "-m", "tests.execution.ray_scenarios", name, *arguments
    )
    with tempfile.TemporaryDirectory() as home:  # short, because Ray keeps sockets in it
        environment = os.environ | {"HOME": home, "RAY_TMPDIR": home}
        root = Path(__file__).parents[2]
        run = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-4000:]
    assert run.stdout == "", "standard output is for --json alone"


def test_a_local_ray_gives_exactly_the_in_process_result():
    run_scenario("same_result")


def test_model_systems_run_on_ray_beside_code():
    run_scenario("systems")


def test_controls_run_on_ray():
    run_scenario("controls")


def test_a_checklist_is_asked_again_on_ray():
    run_scenario("checklist")


def test_killing_a_node_loses_nothing_and_repeats_only_its_calls_in_flight():
    run_scenario("two_nodes")


def test_the_embedded_judge_runs_on_ray(small_model):
    run_scenario("embedded", small_model)


@pytest.mark.parametrize(
    ("models", "workers", "nodes", "share"),
    [
        (["openai:a"], None, [HEAD, CPU_NODE, GPU_NODE], WorkerResources(2)),
        (["local:a"], None, [HEAD, CPU_NODE, CPU_NODE], WorkerResources(2, cpus=8)),
        (["local:a"], 4, [CPU_NODE], WorkerResources(4, cpus=2)),
        (["local:a", "openai:b"], None, [GPU_NODE, GPU_NODE], WorkerResources(4, gpus=1)),
        (["local:a", "local:b", "local:c"], None, [GPU_NODE], WorkerResources(2, gpus=0.33)),
    ],
)
def test_workers_share_out_the_cluster(models, workers, nodes, share):
    suite = Suite(data=[], judges=[{"model": model} for model in models], ray={"workers": workers})
    assert worker_resources(suite.ray, suite.judges, suite.judges[0], nodes) == share
