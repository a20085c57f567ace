"""Finds floating-point registers that a kernel's PTX may read before it has written them.

NVRTC 13.0 leaves the imaginary part of ``c ? T{x} : y`` so. The emulator cannot show that.
"""

import ctypes
import re
from typing import NamedTuple

REGISTER = re.compile(r"%fd?\d+")
# A predicate, the operation, its target, and the rest.
INSTRUCTION = re.compile(r"(@\S+\s+)?(\S+)\s*(\{[^}]*\}|[^,]*)(.*)", re.DOTALL)


class Block(NamedTuple):
    read_first: set
    written: set
    successors: list


def ptx_of(compiler_path, sources, options):
    nvrtc, program, size = ctypes.CDLL(compiler_path), ctypes.c_void_p(), ctypes.c_size_t()
    headers = dict(sources)
    main = headers.pop("cuda/device/module.cu").encode()
    lists = map(_strings, (headers.values(), headers.keys()))
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), main, None, len(headers), *lists)
    # A virtual architecture makes it stop at the PTX.
    options = [option.replace("=sm_", "=compute_") for option in options]
    assert not nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
    assert not nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    assert not nvrtc.nvrtcGetPTX(program, text)
    return text.value.decode()


def _strings(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def undefined_in(ptx):
    """The kernels that have such registers, with those."""
    assert REGISTER.search(ptx), "this release names its registers in another way"
    for entry in ptx.split(".entry ")[1:]:
        if registers := _live_at_start(_blocks(entry[entry.index("{") :])):
            yield entry.partition("(")[0], sorted(registers)


def _blocks(body):
    """By label, or by number for one that has none. The first is 0."""
    blocks = {0: (block := Block(set(), set(), []))}
    for statement in re.sub(r"//.*", "", body).replace(":\n", ":;").split(";"):
        statement = statement.lstrip("{} \n\t")
        if not statement or statement.startswith("."):
            continue
        if statement.endswith(":"):
            following, falls_through = statement[:-1], True
        else:
            predicate, operation, target, rest = INSTRUCTION.match(statement).groups()
            block.read_first.update(set(REGISTER.findall(rest)) - block.written)
            block.written.update(REGISTER.findall(target))
            if not operation.startswith(("bra", "ret")):
                continue
            block.successors.extend(target.split())
            following, falls_through = len(blocks), bool(predicate)
        if falls_through:
            block.successors.append(following)
        blocks[following] = block = Block(set(), set(), [])
    return blocks


def _live_at_start(blocks):
    live, before = {label: set() for label in blocks}, None
    while live != before:
        before = dict(live)
        for label, block in reversed(blocks.items()):
            later = set().union(*(live[each] for each in block.successors))
            live[label] = block.read_first | (later - block.written)
    return live[0]
