"""The bundle, pushed to a real registry. A tiny image stands in for the operator's; e2e uses the real one."""

import importlib.metadata
import json
import shlex
import shutil
import subprocess
import tarfile

import pytest

from tests.support.helm import Manifest, isolated_environment
from tests.support.processes import ROOT, Process, free_port, tool
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    with tarfile.open(folder / "layer.tar", "w") as layer:
        layer.add(ROOT / "LICENSE", "LICENSE")
        layer.add(importlib.metadata.distribution("pathspec")._path, "site-packages/pathspec.dist-info")
    append = ["append", "--new_layer=layer.tar", "--new_tag=stand-in", "--output=image.tar"]
    subprocess.run([tool("clients", "crane"), *append], cwd=folder, check=True, capture_output=True)
    archive = subprocess.check_output(
        [ROOT / "hack/bundle/build.sh", folder, folder / "image.tar"], text=True
    )
    subprocess.run(["tar", "-xzf", archive.strip()], cwd=folder, check=True)
    (unpacked,) = folder.glob("*-bundle")
    return unpacked


@pytest.fixture
def bundle(built, tmp_path):
    return shutil.copytree(built, tmp_path / "a folder")


@pytest.fixture
def registry(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    crane = tool("clients", "crane")
    process = Process([crane, "registry", "serve", f"--address={address}"], tmp_path / "registry.log")
    try:
        wait_for(lambda: "serving on" in process.log())
        yield address
    finally:
        process.kill()


def run(home, *command, major=4):
    environment = isolated_environment(home, major)
    return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)


def test_the_printed_command_installs_the_pushed_chart_and_image(each_helm, bundle, registry, tmp_path):
    pushed = run(tmp_path, bundle / "push.sh", "--plain-http", f"{registry}/platform/", major=each_helm.major)
    assert pushed.returncode == 0, pushed.stderr
    words = shlex.split(pushed.stdout.partition("helm upgrade --install")[2].replace("\\\n", " "))

    manifest = Manifest(each_helm.run("template", *words))

    image = manifest.pod["spec"]["containers"][0]["image"]
    name, digest = image.split("@")
    assert name == f"{registry}/platform/{(bundle / 'images.txt').read_text().strip()}"
    assert run(tmp_path, "crane", "digest", "--insecure", name).stdout.strip() == digest


def test_a_damaged_bundle_pushes_nothing(bundle, registry, tmp_path):
    with (bundle / "image.tar").open("ab") as image:
        image.write(b"\0")

    pushed = run(tmp_path, bundle / "push.sh", "--plain-http", registry)

    assert pushed.returncode == 1
    assert "does not match its SHA256SUMS" in pushed.stderr
    assert run(tmp_path, "crane", "catalog", "--insecure", registry).stdout == ""


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ([], "Usage"),
        (["127.0.0.1:1", "127.0.0.1:2"], "Usage"),
        (["--insecure", "127.0.0.1:1"], "Unknown option"),
        (["http://127.0.0.1:1"], "without a scheme"),
        (["mirror/platform"], "not a registry's address"),
    ],
)
def test_a_wrong_command_line_says_what_to_write(bundle, tmp_path, words, advice):
    # Should a guard ever fail, the script has nothing to push.
    (bundle / "image.tar").unlink()

    pushed = run(tmp_path, bundle / "push.sh", *words)

    assert pushed.returncode == 1
    assert advice in pushed.stderr


def test_the_sbom_lists_the_images_packages_and_is_among_the_checksums(built):
    packages = json.loads((built / "sbom.spdx.json").read_text())["packages"]
    assert "pathspec" in [package["name"] for package in packages]
    assert "sbom.spdx.json" in (built / "SHA256SUMS").read_text()
