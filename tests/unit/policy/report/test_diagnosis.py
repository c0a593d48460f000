import re

import pytest

from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.policy.inputs.pod import Note
from pytorchjob_operator.policy.plan import Kind
from tests.support import kubelet
from tests.support.jobs import job
from tests.support.processes import ROOT
from tests.support.world import World

TAINTED = "0/4 nodes are available: 4 node(s) had untolerated taint {team: ml}."


def test_an_unschedulable_master_is_named_and_the_scheduler_quoted():
    world = World(job(workers=3)).report("worker-0", kubelet.initializing)
    world.report(
        "master-0", kubelet.unschedulable, TAINTED + " preemption: 0/4 nodes are available."
    ).settle()
    assert world.message == (
        f"Master pod train-master-0 cannot be scheduled: {TAINTED} Add a toleration to the job, or set"
        " gpu.tolerations in the chart. 3 workers are waiting for it."
    )
    assert world.event("Unschedulable") == world.message
    assert world.report("master-0", kubelet.creating).settle().reason is None


def test_many_pods_with_one_cause_give_one_message_and_one_event():
    world = World(job(workers=50))
    for index in range(50):
        world.report(
            f"worker-{index}", kubelet.blocked, ["ErrImagePull", "ImagePullBackOff"][index % 2], "denied"
        )
        world.settle()
    assert "train-worker-0" in world.message
    assert "image registry.test/train:1 for container pytorch: denied." in world.message
    assert "The same holds for 49 more pods." in world.message
    assert sum(event.reason == "ImagePullFailed" for event in world.events) == 1


@pytest.mark.parametrize(
    ("report", "reason", "words"),
    [
        ((kubelet.unschedulable, "", "SchedulingGated"), "Queued", "scheduling gate"),
        (
            (kubelet.unschedulable, 'persistentvolumeclaim "d" not found.'),
            "VolumeUnavailable",
            '"d" not found',
        ),
        ((kubelet.blocked, "InvalidImageName", "couldn't parse"), "ImagePullFailed", "couldn't parse"),
        ((kubelet.blocked, "CreateContainerConfigError", 'secret "hf" not found'), "MissingConfig", '"hf"'),
        (
            (kubelet.blocked, "CreateContainerConfigError", "image will run as root"),
            "ContainerCannotStart",
            "root",
        ),
        ((kubelet.exited, 128, 'exec: "pyton": not found', "StartError"), "ContainerCannotStart", "pyton"),
        ((kubelet.exited, 137, None, "OOMKilled"), "OutOfMemory", "memory limit"),
        ((kubelet.exited, 1, "torch.OutOfMemoryError: CUDA out of memory."), "Crashed", "batch size"),
        ((kubelet.exited, 1, "DataLoader worker is killed by signal: Bus error."), "Crashed", "/dev/shm"),
        ((kubelet.exited, 1, "unable to allocate shared memory(shm) for file"), "Crashed", "/dev/shm"),
        (
            (kubelet.exited, 1, "DistStoreError: Timed out after 901 seconds"),
            "Crashed",
            "rendezvous timed out",
        ),
        (
            (kubelet.exited, 1, "[gloo/pair.cc] connect [127.0.0.1]:9: refused"),
            "Crashed",
            "GLOO_SOCKET_IFNAME",
        ),
    ],
)
def test_what_a_pods_status_means(report, reason, words):
    world = World(job()).report("master-0", *report).settle()
    assert (world.reason, world.status["diagnosis"]["pod"]) == (reason, "train-master-0")
    assert words in world.message


def test_the_users_init_container_is_named():
    world = World(job(initContainers=[{"name": "fetch", "image": "curl"}]))
    world.report("worker-0", kubelet.init_failed, 22, "curl: (22) 404").settle()
    assert world.reason == "InitContainerFailed"
    assert "init container fetch, with exit code 22: curl: (22) 404." in world.message


def test_the_error_is_on_the_first_line_which_is_all_that_kubectl_shows():
    text = "Traceback:\n  File train.py\n    ^^^^\nKeyError: 'lr'\nShutting down"
    lines = World(job()).start().report("worker-0", kubelet.exited, 1, text).settle().message.splitlines()
    assert "failed with exit code 1: KeyError: 'lr'." in lines[0]
    assert lines[1:] == [
        "Its last lines:",
        "Traceback:",
        "  File train.py",
        "KeyError: 'lr'",
        "Shutting down",
    ]


@pytest.mark.parametrize(
    ("note", "reason"),
    [
        (Note("FailedMount", 'SetUp failed for volume "v" : configmap "c" not found'), "MissingConfig"),
        (Note("FailedAttachVolume", "Multi-Attach error"), "VolumeUnavailable"),
        (Note("FailedCreatePodSandBox", "no IP addresses available"), "SandboxFailed"),
    ],
)
def test_what_only_events_tell_clears_when_the_pod_starts(note, reason):
    world = World(job()).report("master-0", kubelet.creating)
    world.facts["pod_warnings"] = {world.uids["master-0"]: note}
    assert world.settle().reason == reason
    assert world.start().reason is None


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((403, "exceeded quota: gpus"), "QuotaExceeded"),
        ((400, 'admission webhook "policy" denied the request'), "AdmissionDenied"),
        ((422, "spec.containers[0].name: Invalid value"), "InvalidTemplate"),
        ((403, 'serviceaccount "x" not found'), "CreateRefused"),
    ],
)
def test_a_refused_master_means_no_workers(answer, reason):
    world = World(job(), run=False)
    world.refuse = lambda body: body["kind"] == "Pod" and "master" in body["metadata"]["name"] and answer
    assert (world.settle().reason, world.pods) == (reason, {})
    assert answer[1] in world.message
    assert world.restart_operator().decide().status is None
    world.refuse = lambda body: None
    assert (len(world.settle().pods), world.reason) == (3, None)


def test_stalls_that_nothing_reports_show_in_time():
    assert World(job()).wait(30).reason == "Unschedulable"

    world = World(job(options={"restart-in-place": "false"}))
    world.report("master-0", kubelet.running).report("worker-0", kubelet.initializing).settle()
    assert world.wait(59).reason is None
    assert world.wait(1).reason == "Rank0Unresolved"

    world = World(job()).start().delete_pod("worker-0").settle()
    assert world.wait(60).reason == "PodStuckTerminating"


def test_no_pod_stays_pending_without_a_word():
    world = World(job()).report("master-0", kubelet.running).settle().wait(30)
    assert (world.reason, world.status["diagnosis"]["pod"]) == ("Unschedulable", "train-worker-0")

    world = World(job(workers=0, initContainers=[{"name": "fetch", "image": "curl"}]))
    assert world.report("master-0", kubelet.initializing).settle().wait(299).reason is None
    assert "init container fetch has not ended" in world.wait(1).message
    assert World(job(workers=0)).report("master-0", kubelet.creating).settle().wait(300).reason == "SlowStart"


def test_a_sidecar_that_dies_is_reported_and_training_goes_on():
    def sidecar_killed(pod, now):
        status = kubelet.running(pod, now=now)
        status["containerStatuses"][1]["state"] = {"terminated": {"exitCode": 137}}
        return status

    world = World(job(sidecars=[{"name": "fuse", "image": "fuse"}])).start()
    world.report("worker-0", sidecar_killed).settle()
    assert (world.state, world.reason, world.counts) == ("Running", "SidecarFailed", (0, 0))


def test_a_job_that_kueue_holds_says_so():
    world = World(job(labels={"kueue.x-k8s.io/queue-name": "gpus"}, run_policy={"suspend": True}))
    assert (world.reason, world.all(Kind.SERVICE)) == ("Queued", {})
    assert World(job(run_policy={"suspend": True})).reason is None


def test_a_log_tail_is_bounded_and_cannot_steer_a_terminal():
    text = "\n".join(f"\x1b[31m{i}\x1b]0;title\x07\x00\u202e" + "x" * 900 for i in range(80))
    message = World(job()).start().report("worker-0", kubelet.exited, 1, text).settle().message
    assert len(message) < 1200
    assert message.replace("\n", "").isprintable()
    assert "\n79??xxx" in message


def test_log_tails_can_be_kept_out_of_the_status():
    world = World(job(policy="Never", options={"log-tail-in-status": "false"})).start()
    assert "terminationMessagePolicy" not in world.pods["master-0"]["spec"]["containers"][0]
    world.report("master-0", kubelet.exited, 1, "token=hunter2").settle().wait(3)
    assert "hunter2" not in str(world.status) + str(world.events)


def test_the_troubleshooting_page_has_one_entry_for_each_reason():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert sorted(re.findall(r"^### (\w+)$", page, re.MULTILINE)) == sorted(Reason)
