"""The tests of one file share an operator and a namespace; each has a job of its own name."""

import secrets

import pytest

from tests.integration.cli.program import Plugin
from tests.integration.jobs.submitted import Submitted
from tests.support import agentless


@pytest.fixture
def submit(api, watched):
    return lambda **how: Submitted(api, watched, agentless.job(f"job-{secrets.token_hex(3)}", **how))


@pytest.fixture
def plugin(apiserver, tmp_path, request):
    """Its context's namespace is the watched one, if the test has that."""
    name = "watched" if "watched" in request.fixturenames else "namespace"
    plugin = Plugin(tmp_path, apiserver.kubeconfig(namespace=request.getfixturevalue(name)))
    yield plugin
    for process in plugin.started:
        process.kill()
        print(process.log())
