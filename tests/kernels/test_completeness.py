"""No kernel is without a test."""

import re
from pathlib import Path

import pytest

from jaxmg._kernels import targets


@pytest.mark.parametrize("form", ["cpu", "cuda"])
def test_every_handler_has_a_test_of_its_name(form):
    wanted = {target.replace(f"jaxmg_{form}_", "test_") for target in targets.handlers(form)}
    sources = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    assert wanted
    assert not wanted.difference(re.findall(r"^def (test_\w+)\(", sources, re.MULTILINE))
