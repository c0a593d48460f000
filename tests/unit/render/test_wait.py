"""The wait container. Its script runs in a real `sh`, with `sleep` and the resolver replaced by scripts."""

import shutil
import subprocess

import pytest

from tests.support.agents import options_of, waits_for_rank0
from tests.support.jobs import IMAGE, elastic_job, job
from tests.support.rendering import rendered


def wait_container(manifest, config=None):
    manifest["metadata"].setdefault("annotations", {})["pytorchjob-operator/restart-in-place"] = "false"
    return rendered(manifest, config)["worker-0"]["spec"]["initContainers"][-1]


@pytest.mark.parametrize(
    ("manifest", "waiting"),
    [
        (job(), {"worker-0", "worker-1"}),
        (job(master=False), {"worker-1"}),
        (job(options={"start-wait": "false"}), set()),
        (elastic_job(), {"worker-1", "worker-2"}),
        (elastic_job(policy_fields={"rdzvHost": "etcd"}), set()),
    ],
)
def test_who_waits(manifest, waiting):
    assert {name for name, pod in rendered(manifest, kind="Pod").items() if waits_for_rank0(pod)} == waiting


@pytest.mark.parametrize(
    ("manifest", "init_containers"),
    [
        (job(), []),
        (job(initContainers=[{"name": "download", "image": "curl"}]), ["download"]),
        (job(options={"agent": "false"}), ["init-pytorch"]),
        (job(options={"restart-scope": "Pod"}), ["init-pytorch"]),
        (job(container={"livenessProbe": {"tcpSocket": {"port": 1}}}), ["init-pytorch"]),
        (job(sidecars=[{"name": "exporter", "image": "x"}]), ["init-pytorch"]),
    ],
)
def test_the_agent_waits_in_its_place_unless_something_would_start_too_early(manifest, init_containers):
    pod = rendered(manifest)["worker-0"]
    assert [each["name"] for each in pod["spec"].get("initContainers", ())] == init_containers
    options = options_of(pod)
    assert bool(options and options.waits_for_rank0) == ("init-pytorch" not in init_containers)


def test_it_takes_the_jobs_image_identity_and_resources_but_no_devices_privileges_or_volumes():
    own = {
        "resources": {"limits": {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": 1}},
        "securityContext": {"runAsUser": 7, "privileged": True},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    container = wait_container(job(container=own))
    assert (container["image"], container["resources"]) == (
        IMAGE,
        {"limits": {"cpu": "1999m", "memory": "1Gi"}},
    )
    assert container["securityContext"] == {
        "runAsUser": 7,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    assert [mount["name"] for mount in container["volumeMounts"]] == ["pytorchjob-start"]


def test_its_image_can_be_set():
    config = {
        "initImage": {"registry": "r.test:5000/x", "repository": "busybox", "tag": "1", "pullPolicy": "Never"}
    }
    container = wait_container(job(), config)
    assert (container["image"], container["imagePullPolicy"]) == ("r.test:5000/x/busybox:1", "Never")


ANSWER_FROM_FILE = 'for name; do :; done; echo "$name" >>asked; read a <answer && echo "Address: $a"'


def run_script(folder, resolver, on_sleep, resolver_body=ANSWER_FROM_FILE):
    """`on_sleep` runs in each nap, with its number in $n. Returns the names looked up, and the naps taken."""
    programs = {"sleep": f"read n <naps; n=$((n + 1)); echo $n >naps; {on_sleep}; exit 0"}
    if resolver:
        programs[resolver] = resolver_body
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    for name, text in {"naps": "0\n", "address": "", "answer": "", "asked": ""}.items():
        (folder / name).write_text(text)
    _, *arguments, _ = wait_container(job())["command"]
    done = subprocess.run(
        [shutil.which("sh"), *arguments, "address"],
        cwd=folder,
        env={"PATH": folder},
        capture_output=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"Waiting for train-master-0\n", b"")
    return set((folder / "asked").read_text().split()), int((folder / "naps").read_text())


@pytest.mark.parametrize("resolver", ["getent", "python3", "nslookup"])
def test_it_asks_only_once_told_and_waits_out_a_stale_answer(tmp_path, resolver):
    story = """[ -s asked ] && [ $n -le 3 ] && echo early >>asked
    [ $n = 3 ] && printf '10.0.0.1 fd00::1' >address && echo 10.0.0.11 >answer
    [ $n = 6 ] && echo fd00::1 >answer"""
    assert run_script(tmp_path, resolver, story) == ({"train-master-0"}, 6)


def test_one_stale_dns_replica_among_many_holds_it_back(tmp_path):
    # Until the 30th nap, every 12th answer is the old address.
    resolver = """read q <queries; echo $((q + 1)) >queries; read n <naps
    [ $n -lt 30 ] && [ $((q % 12)) = 11 ] && echo 10.0.0.9 || echo 10.0.0.1"""
    (tmp_path / "queries").write_text("0\n")
    assert run_script(tmp_path, "getent", "echo 10.0.0.1 >address", resolver)[1] == 30


@pytest.mark.parametrize(("resolver", "address"), [(None, "10.0.0.1"), ("getent", "finished")])
def test_it_goes_on_where_there_is_nothing_to_ask(tmp_path, resolver, address):
    assert run_script(tmp_path, resolver, f"printf {address} >address") == (set(), 1)


def test_a_hold_outlasts_the_fallback_and_asks_nothing(tmp_path):
    """Rank 0's name resolves all along."""
    story = """[ "$1" = 1 ] || exit 1; echo 10.0.0.1 >answer; [ $n = 2 ] && echo hold >address
    [ $n = 400 ] && echo 10.0.0.1 >address"""
    assert run_script(tmp_path, "getent", story) == ({"train-master-0"}, 400)


def test_with_the_operator_down_it_falls_back_on_a_name_that_the_job_does_not_use(tmp_path):
    # A sleep that knows no fractions, so that two minutes are 120 naps.
    story = '[ "$1" = 1 ] || exit 1; echo 10.0.0.1 >answer'
    assert run_script(tmp_path, "getent", story) == (
        {"train-master-0.train-ranks.ml.svc.cluster.local."},
        240,
    )
