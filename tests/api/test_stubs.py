"""Each stub declares the public functions and methods of its module, with their parameters."""

import ast

import pytest

from support.devices import ROOT

OPTIONS = {"donate", "backend", "grid"}  # what `**options` stands for in a stub


def signatures(path):
    """By name, the positional parameters in order, and the set of the keyword-only ones."""

    def within(body, prefix):
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, f"{node.name}.")
            elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                positional = tuple(x.arg for x in node.args.args)
                keywords = {x.arg for x in node.args.kwonlyargs}
                keywords |= OPTIONS if node.args.kwarg else set()
                yield prefix + node.name, positional, frozenset(keywords)

    return set(within(ast.parse(path.read_text()).body, ""))


@pytest.mark.parametrize("stub", sorted(ROOT.glob("jaxmg/_api/*.pyi")), ids=lambda path: path.name)
def test_a_stub_agrees_with_its_module(stub):
    assert signatures(stub) == signatures(stub.with_suffix(".py"))
