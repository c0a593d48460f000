"""Each mistake gets exactly one complaint, with the file, the line, the field and the fix."""

import json

import pytest

from tests.integration.crd.cases import INVALID, VALID
from tests.unit.cli.samples import CONTAINER, JOB, WORKER, in_container, in_spec

GPU = "nvidia.com/gpu"
IN_SPEC = {
    "suspend: true": "spec.suspend is in the wrong place: move it to spec.runPolicy.suspend.",
    "schedulingPolicy: {queue: a}": "move it to spec.runPolicy.schedulingPolicy.",
    "minReplicas: 1": "move it to spec.elasticPolicy.minReplicas.",
    "replicas: 4": "move it to spec.pytorchReplicaSpecs.<Master or Worker>.replicas.",
    "    backoffLimit: 1": "move it to spec.runPolicy.backoffLimit.",
    "    nodeSelector: {a: b}": f"move it to {WORKER}.template.spec.nodeSelector.",
    "run_policy: {}": "spec.run_policy is not a field: did you mean runPolicy?",
    "nprocPerNode: 8": "spec.nprocPerNode is read as the number 8, and must be text: put it in quotes.",
    "runPolicy: {suspend: 'true'}": "must be true or false: remove the quotes.",
    "runPolicy: {backoffLimit: 3000000000}": "it must be at most 2147483647.",
    "elasticPolicy: {minReplicas: 3, maxReplicas: 2}": "minReplicas (3) is above maxReplicas (2): lower it.",
}
IN_CONTAINER = {
    "env: [{name: A, value: 5}]": ".env[0].value is read as the number 5, and must be text: put it in",
    "env: [{name: A, value: 1e-4}]": ".env[0].value is read as the number 0.0001",
    "env: [{name: A, value: no}]": ".env[0].value is read as the boolean false",
    "env: {A: b}": ".env is a mapping, and must be a list: begin each item with '- '.",
    "env: [{value: b}]": ".env[0].name is missing: set it.",
    "env: [{nane: A}]": ".env[0].nane is not a field: did you mean name?",
    "env: [{name: A, value: b, valueFrom: {}}]": ".env[0] has both value and valueFrom: keep one.",
    "command: python train.py": '.command is "python train.py": it must be a list, as in [a, b].',
    "args: [a, null]": ".args[1] is empty: it must be text.",
    "imagepullpolicy: Always": ".imagepullpolicy is not a field: did you mean imagePullPolicy?",
    "volumes: []": f".volumes is in the wrong place: move it to {WORKER}.template.spec.volumes.",
    "volumeMounts: [{name: data, mountPath: /d}]": '.volumeMounts[0] mounts "data", which is not among',
    f"resources: {{requests: {{{GPU}: 1}}}}": f".resources.requests.{GPU} has no limit, and a device",
    f"resources: {{requests: {{{GPU}: 1}}, limits: {{{GPU}: 2}}}}": f".resources.requests.{GPU} is 1 and",
    f"resources: {{limits: {{{GPU}: '0.5'}}}}": f'.resources.limits.{GPU} is "0.5": devices come in whole',
    "resources: {limits: {gpu: 1}}": ".resources.limits.gpu is not a resource",
    "resources: {limits: {memory: 16GB}}": '.resources.limits.memory is "16GB": it must be a quantity',
    "resources: {limits: {cpu: 0.5}}": ".resources.limits.cpu is read as the number 0.5",
    "resources: {requests: {cpu: 2}, limits: {cpu: 500m}}": ".resources.requests.cpu is 2, above its limit",
}
EDITS = {
    ("org/v1", "org/v1beta2"): '1: apiVersion is "kubeflow.org/v1beta2": set it to kubeflow.org/v1.',
    ("PyTorchJob", "PytorchJob"): '2: kind is "PytorchJob": set it to PyTorchJob.',
    ("PyTorchJob", "'PyTorchJob '"): '2: kind is "PyTorchJob ": set it to PyTorchJob.',
    ("bert", "b" * 55): "4: metadata.name has 55 characters, which makes pod names too long",
    ("name: bert", f"generateName: {'b' * 50}"): "3: metadata.name has 55 characters",
    ("bert", "bert-"): "4: metadata.name ends in '-'",
    ("name: bert", "namespace: ml"): "3: metadata.name is missing: set it.",
    ("bert", "bert\n  labels: {a: b/c}"): '5: metadata.labels.a is "b/c": use at most 63',
    ("bert", "bert\n  annotations: {pytorchjob-operator/start-wait: nope}"): "5: Annotation pytorchjob-",
    ("replicas: 2", "replicas: '2'"): f'13: {WORKER}.replicas is the text "2"',
    ("- name: pytorch", "- name: Py_Torch"): f'17: {CONTAINER}.name is "Py_Torch"',
    ("Worker:", "Workers:"): '6: spec.pytorchReplicaSpecs has the key "Workers": only Master and Worker',
}


@pytest.mark.parametrize("line", IN_SPEC)
def test_a_mistake_in_the_spec_is_explained(render, line):
    complaint = render(in_spec(line)).complaint
    assert complaint.startswith("error: job.yaml:19: spec.")
    assert complaint.endswith(IN_SPEC[line])


@pytest.mark.parametrize("line", IN_CONTAINER)
def test_a_mistake_in_a_container_is_explained(render, line):
    assert render(in_container(line)).complaint.startswith(
        f"error: job.yaml:19: {CONTAINER}{IN_CONTAINER[line]}"
    )


@pytest.mark.parametrize("edit", EDITS)
def test_a_mistake_in_the_heading_is_explained(render, edit):
    assert render(JOB.replace(*edit)).complaint.startswith(f"error: job.yaml:{EDITS[edit]}")


def test_all_mistakes_are_listed_in_the_order_of_the_file(render):
    result = render(in_spec("suspend: true").replace("org/v1", "org/v1beta1").replace("bert", "1bert"))
    assert [line.split(":")[2] for line in result.err.splitlines()] == ["1", "4", "19"]


def test_one_bad_job_keeps_the_good_ones_from_being_printed(render):
    assert "job.yaml:38: spec.suspend" in render(f"{JOB}---\n{in_spec('suspend: true')}").complaint


@pytest.mark.parametrize("case", INVALID)
def test_what_the_crd_refuses_is_refused(render, case):
    result = render(json.dumps(INVALID[case][0]))
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith(("error: job.yaml:1: spec", "error: job.yaml:1: metadata.name"))


@pytest.mark.parametrize("case", VALID)
def test_what_the_crd_accepts_is_accepted(render, case):
    assert render(json.dumps(VALID[case]), "--images").code == 0


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (in_container("env: [{name: RANK, value: '7'}]"), "job.yaml:1: The Worker template sets RANK"),
        (in_container("image: train:2"), f"job.yaml:19: {CONTAINER}.image is written twice"),
        (in_container("resources: {limits: {memory: 512m}}"), "in thousandths of a byte: write Mi."),
        (JOB.replace("image: train:1", "image: <yours>"), "which cannot be pulled"),
        (in_spec("runPolicy: {suspend: true}"), "only once it is resumed"),
    ],
)
def test_a_warning_does_not_stop_the_output(render, content, warning):
    result = render(content)
    assert result.err.startswith("warning: ")
    assert warning in result.err
    assert len(result.pods) == 3


def test_a_job_of_another_manager_has_no_objects(render):
    result = render(in_spec("runPolicy: {managedBy: kueue.x-k8s.io/multikueue}"))
    assert result.objects == []
    assert "another manager" in result.err


def test_the_namespace_is_the_files_or_the_flags_and_never_two(render):
    named = JOB.replace("bert", "bert\n  namespace: ml")
    namespaces = [
        r.pods[0]["metadata"]["namespace"] for r in (render(JOB), render(JOB, "-n", "a"), render(named))
    ]
    assert namespaces == ["default", "a", "ml"]
    assert 'but --namespace is "a"' in render(named, "-n", "a").complaint


def test_a_fields_name_cannot_steer_the_terminal(render):
    assert "\x1b" not in render(in_spec('"\\e[2J\\nfield": 1')).complaint
