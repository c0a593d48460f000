"""`--values` and `--images`. That values are folded as Helm folds them is an integration test."""

import json

import pytest

from tests.unit.cli.samples import JOB, in_container

MIRRORED = """
global: {imageRegistry: "mirror.example:5000/platform"}
initImage: {registry: quay.io, repository: tools/wait, tag: "1"}
registryRewrites: [{from: docker.io, to: mirror.example/hub}]
replicas: 1
"""
MANY_IMAGES = f"""{JOB}\
            - {{name: sidecar, image: "ghcr.io/a/b@sha256:00"}}
          initContainers: [{{name: fetch, image: "curl/curl:8"}}]
          volumes: [{{name: weights, image: {{reference: "models/bert:2"}}}}]
"""


def test_every_image_is_listed_once_with_its_source(render):
    assert render(MANY_IMAGES, "--images", values=MIRRORED).out.splitlines() == [
        "curl/curl:8 mirror.example/hub/curl/curl:8",
        "ghcr.io/a/b@sha256:00 ghcr.io/a/b@sha256:00",
        "models/bert:2 mirror.example/hub/models/bert:2",
        "quay.io/tools/wait:1 mirror.example:5000/platform/tools/wait:1",
        "train:1 mirror.example/hub/library/train:1",
    ]


def test_the_listed_images_are_those_of_the_rendered_pods(render):
    listed = {
        entry["image"] for entry in json.loads(render(MANY_IMAGES, "--images", "-ojson", values=MIRRORED).out)
    }
    specs = [pod["spec"] for pod in render(MANY_IMAGES, values=MIRRORED).pods]
    in_containers = {
        c["image"] for spec in specs for c in spec["containers"] + spec.get("initContainers", [])
    }
    assert listed == in_containers | {
        v["image"]["reference"] for s in specs for v in s["volumes"] if "image" in v
    }


def test_the_wait_image_is_not_listed_for_a_job_that_does_not_wait(render):
    job = JOB.replace("bert", 'bert\n  annotations: {pytorchjob-operator/start-wait: "false"}')
    assert render(job, "--images", values=MIRRORED).out == "train:1 mirror.example/hub/library/train:1\n"


def test_values_reach_the_objects(render):
    job = in_container("resources: {limits: {nvidia.com/gpu: 1}}")
    result = render(
        job, values="gangScheduler: volcano\ngpu: {runtimeClassName: nvidia}\nwatchNamespaces: [ml]"
    )
    assert result.objects[0]["kind"] == "PodGroup"
    assert [pod["spec"].get("runtimeClassName") for pod in result.pods] == [None, "nvidia", "nvidia"]
    assert "does not watch namespace default" in result.err


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            "\nregistryRewrite: []",
            'values.yaml:2: "registryRewrite" is not a value: did you mean registryRewrites?',
        ),
        (
            "gpu: {toleration: []}",
            'values.yaml: "gpu.toleration" is not a setting: did you mean tolerations?',
        ),
        ("initImage: busybox", 'values.yaml: initImage is "busybox": it must be a mapping.'),
        ("- a", "values.yaml: This is not a mapping of Helm values"),
        ("a: [", "values.yaml:2: This is not valid YAML"),
    ],
)
def test_bad_values_are_named(render, values, message):
    result = render(JOB, values=values)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"error: {message}")


def test_an_empty_values_file_is_pointed_out(render):
    assert "values.yaml holds no values" in render(JOB, values="").err
