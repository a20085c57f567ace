"""Runs pytest on another build of the extension than the installed one.

Usage: run_tests.py EXTENSION PYTEST_ARGUMENT...
"""

import importlib.util
import sys

import pytest


def main(path, *arguments):
    spec = importlib.util.spec_from_file_location("jaxmg._native", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    # Importing jaxmg loads the extension, so that comes second.
    from jaxmg._core.extension import extension

    if extension().__file__ != path:
        sys.exit(f"jaxmg uses {extension().__file__}, not {path}")
    sys.exit(pytest.main(list(arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
