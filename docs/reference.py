"""Writes api.md from the docstrings, so that it reads on a code host as it does on the site."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxmg
import jaxmg.lineax
from jaxmg._api.records import SOLVERS

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Any program, any matrix": "distribute ShardedMatrix GatherWarning",
    "Eigenproblems and matrix functions": "syevd sygvd funm funm_multiply",
    "A few pairs": "eigsh svds",
    "General matrices": "geev schur hessenberg expm solve_sylvester",
    "Square systems": "potrs gesv trsm potri potrf CholeskyFactor getrf LUFactor",
    "Any shape": "matmul gels gesvd polar geqrf QRFactor",
    "Chains": "tridiagonal_solve linear_recurrence",
    "Status, progress and kernels": "check Status progress kernel_form",
    "Tile size and memory": "choose_tile_size tune_tile_size Tuning TileSizeWarning "
    "estimate_memory calculate_padding plot_block_to_cyclic block_to_cyclic cyclic_to_block",
    "Calls of the other jaxmg": "potrs_shardmap_ctx potrs_jit_ctx syevd_shardmap_ctx qr",
}
_LISTED = " ".join(SECTIONS.values()).split()
SECTIONS["Square systems"] += "".join(f" {name}" for name in SOLVERS if name not in _LISTED)
MODULES = jaxmg.linalg, jaxmg.scipy.linalg, jaxmg.lineax


def signature(name: str, function: Any) -> str:
    found = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"
    ]
    bare = found.replace(parameters=parameters, return_annotation=found.empty)
    lines = textwrap.fill(f"{name}{bare}", 96, subsequent_indent="    ")
    return f"```py\n{lines}\n```"


def prose(documented: Any) -> str:
    """A docstring's sections become lists."""
    text = (inspect.getdoc(documented) or "").replace("``", "`")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^    ([\w., ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Attributes|Raises|Returns):$", r"**\1**\n", text, flags=re.MULTILINE)
    return re.sub(r"^    ", "", text, flags=re.MULTILINE)


def entry(name: str, value: Any, prefix: str = "jaxmg") -> Iterator[str]:
    yield f"### {prefix}.{name}"
    if not inspect.isclass(value):
        yield from (signature(name, value), prose(value))
        return
    yield prose(value)
    if value is jaxmg.Status:
        yield "\n".join(f"- `{status.name}` = {status.value}" for status in value)
    elif prefix == "jaxmg":
        for method in (x for x in vars(value) if not x.startswith("_")):
            if inspect.isroutine(member := getattr(value, method)):
                yield from (signature(f"{name}.{method}", member), prose(member))
            elif isinstance(member, property):
                yield f"`{name}.{method}`: {prose(member)}"


def blocks() -> Iterator[str]:
    yield "# API reference"
    yield "These names, and the `jaxmg` command, are all that is public."
    yield "<!-- `make reference` writes this page from the docstrings. -->"
    for title, names in SECTIONS.items():
        yield f"## {title}"
        for name in names.split():
            yield from entry(name, getattr(jaxmg, name))
    for module in MODULES:
        yield from (f"## {module.__name__}", prose(module))
        for name in filter(vars(module).__contains__, module.__all__):
            yield from entry(name, getattr(module, name), module.__name__)


def text() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
