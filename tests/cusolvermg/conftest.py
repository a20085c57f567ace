import contextlib

import pytest

from cusolvermg import double
from cusolvermg.client import LWORK, Client
from jaxmg._backends.cusolvermg import library


@pytest.fixture(autouse=True)
def _only_with_the_double(request):
    if request.config.getoption("hardware") in ("gpu", "staged"):
        pytest.skip("this process uses the real cuSolverMg, not the test double")


@pytest.fixture
def client():
    with double.settings(lwork=LWORK), contextlib.ExitStack() as cleanup:
        client = Client(cleanup)
        yield client
        client.synchronize()


@pytest.fixture(params=["staged", "cuda"])
def handlers(request, monkeypatch):
    """Runs a test on the staged handlers, and on those that XLA runs on GPUs."""
    if request.param == "cuda":
        monkeypatch.setattr(library, "target", double.cuda_handler_targets().get)
    return request.param
