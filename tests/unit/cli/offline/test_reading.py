"""Files are read as people save them, and those past a limit are refused."""

import codecs
import io
import json
import random

import pytest
import yaml

from pytorchjob_operator.cli.main import main
from pytorchjob_operator.cli.offline.documents import read_documents
from pytorchjob_operator.cli.offline.files import MAX_BYTES
from pytorchjob_operator.cli.offline.tree import MAX_DEPTH
from tests.unit.cli.samples import JOB, in_container

TEXT = in_container("args: [größe, 😀]")
DATA = yaml.safe_load(TEXT)
OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
SAVED_AS = {
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "PowerShell's >": codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 with no mark": TEXT.encode("utf-16-le"),
    "UTF-32": TEXT.encode("utf-32"),
    "two files joined, each with a mark": f"\ufeff{json.dumps(OTHER)}\n\ufeff---\n{TEXT}",
    "JSON with tabs": json.dumps(DATA, indent="\t", ensure_ascii=False),
    "JSON with escapes": json.dumps(DATA),
    "JSON from jq": json.dumps(OTHER) + "\n" + json.dumps(DATA, indent=2),
    "among others, and empty documents": f"---\n# Source: x\n---\n{json.dumps(OTHER)}\n---\n{TEXT}...\n---\n",
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [OTHER, DATA]}),
    "a PyTorchJobList": yaml.safe_dump({"kind": "PyTorchJobList", "items": [DATA]}),
    "anchors and a merge": TEXT.replace("- {name", "- &c {name").replace("- name: pytorch", "- <<: *c"),
    "with nulls and a status": TEXT + "  runPolicy:\nstatus: {anything: 1}\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_objects(render, form):
    result = render(SAVED_AS[form])
    assert result.out == render(TEXT).out
    assert result.objects[-1]["spec"]["containers"][0]["args"] == ["größe", "😀"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
LADDER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH + 1))
REFUSED = {
    "too large": (b"#" * (MAX_BYTES + 1), "job.yaml: The file is larger than 8 MiB"),
    "too deep": ("a: " + "[" * 101, "job.yaml:1: Values are nested more than 100 deep"),
    "far too deep": ("a: " + "[" * 10**6, "nest"),
    "too deep in JSON": ('{}\n{"a":' + "[" * 10**6, "Values are nested more than 100 deep"),
    "too deep through aliases": (LADDER, "job.yaml:101: Values are nested"),
    "too many through aliases": (LAUGHS, "more than 250,000 values"),
    "too long through aliases": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 9}]", "or 8 MiB: split it."),
    "an alias inside its anchor": ("a: &a [*a]", "job.yaml:1: The alias *a has no complete anchor"),
    "Windows-1252": (in_container("args: [größe]").encode("cp1252"), "job.yaml:19: This is not UTF-8"),
    "a control character": (in_container("args: [\x1b]"), "job.yaml:19: There is a control character"),
    "half a surrogate pair": ('{"a": "\\ud83d"}', "a code that is no character"),
    "tabs": (JOB.replace("  name: bert", "\tname: bert"), "job.yaml:4: This is not valid YAML"),
    "no-break spaces": (JOB.replace("kind: ", "kind:\xa0"), "Replace the no-break spaces"),
    "a Markdown fence": (f"```yaml\n{JOB}```\n", "Remove the ``` lines"),
    "a Helm template": (
        JOB.replace("bert", "{{ .Release.Name }}"),
        "job.yaml:4: This looks like an unfilled",
    ),
    "a merge of text": ("<<: a", "give it a mapping's alias"),
    "not an object": (JOB + "---\nreplicas: 2\n", "job.yaml:20: This document is not a Kubernetes object"),
    "no job": (json.dumps(OTHER), "There is no PyTorchJob here, only ConfigMap."),
    "empty": ("", "There is no PyTorchJob here."),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_unreadable_file_is_refused_with_the_cause(render, case):
    content, cause = REFUSED[case]
    assert cause in render(content).complaint


def test_a_mistake_inside_a_list_has_its_own_line(render):
    listed = "kind: List\nitems:\n- " + in_container("tty: 1").replace("\n", "\n  ")
    assert "job.yaml:21: " in render(listed).complaint


def test_standard_input_and_folders_are_read(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.yml").write_text(JOB.replace("train:1", "from-folder"))
    (tmp_path / "notes.txt").write_text("{")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(JOB.encode("utf-16"))))
    assert main(["render", "--images", "-f", "-", "-f", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "from-folder from-folder\ntrain:1 train:1\n"


def test_a_missing_file_is_the_commands_failure_and_not_the_jobs(render):
    result = render(JOB, "-f", "nowhere.yaml")
    assert (result.code, result.out) == (2, "")
    assert "Cannot read nowhere.yaml: No such file" in result.err


def test_text_that_looks_like_something_else_stays_text_in_the_output(render):
    words = ["n", "1e-4", "0o17", "off", "null", "", "12:30", "a: b", "two\nlines\n", "\x1b[2J", "<<"]
    result = render(in_container(f"args: {json.dumps(words)}"))
    assert read_documents(result.out)[-1].content["spec"]["containers"][0]["args"] == words
    assert result.pods[-1]["spec"]["containers"][0]["args"] == words
    assert "\x1b" not in result.out


def test_json_output_is_a_list_of_the_same_objects(render):
    listed = json.loads(render(JOB, "-o", "json").out)
    assert (listed["kind"], listed["items"]) == ("List", render(JOB).objects)


def _places(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield value, key
        yield from _places(child)


def test_no_value_in_any_place_crashes_the_check(render):
    rich = in_container(
        "env: [{name: A, value: b}]\n              ports: [{containerPort: 1}]\n"
        "              resources: {requests: {cpu: 1}, limits: {nvidia.com/gpu: 1}}\n"
        "              volumeMounts: [{name: a, mountPath: /a}]\n"
        "          volumes: [{name: a, emptyDir: {}}]\n"
        "  elasticPolicy: {rdzvConf: [{key: a}], metrics: [{type: Pods}]}"
    )
    sound, chance, codes = json.dumps(yaml.safe_load(rich)), random.Random(7), set()
    for _ in range(100):
        job = json.loads(sound)
        holder, key = chance.choice(list(_places(job)))
        holder[key] = chance.choice([None, "", "x", -1, 0, 1.5, True, [], [None], [[]], {}, {"a": {}}])
        codes.add(render(json.dumps(job), "--images").code)
    assert codes == {0, 1}
