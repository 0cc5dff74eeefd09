"""The names that a function's code uses, read from its instructions."""

import dis
import functools
import types
from typing import Literal, NamedTuple

Kind = Literal["global", "free", "local", "import"]


class Reference(NamedTuple):
    kind: Kind
    line: int
    # A dotted name, in parts.
    chain: list[str]


def _kind(instruction: str) -> Kind | None:
    if instruction.endswith(("_GLOBAL", "LOAD_NAME")):
        return "global"
    if instruction.startswith("LOAD") and instruction.endswith("DEREF"):
        return "free"
    if "LOAD_FAST" in instruction:
        return "local"
    return "import" if instruction == "IMPORT_NAME" else None


@functools.lru_cache(4096)
def references(code: types.CodeType) -> list[Reference]:
    """Those of the functions within it too."""
    found: list[Reference] = []
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            chain.append(step.argval)
            # What follows a store starts from another value.
            chain = [] if step.opname == "STORE_ATTR" else chain
        elif kind := _kind(step.opname):
            # From Python 3.13, one instruction may load two locals.
            for name in step.argval if isinstance(step.argval, tuple) else (step.argval,):
                chain = [name]
                # There too, a cell is loaded as a local, for an inner function that has references of its own.
                if kind != "local" or name not in code.co_cellvars:
                    line = (step.positions and step.positions.lineno) or code.co_firstlineno
                    found.append(Reference(kind, line, chain))
        elif step.opname not in ("EXTENDED_ARG", "COPY"):
            chain = []
    return found + [each for inner in code.co_consts if isinstance(inner, types.CodeType) for each in references(inner)]


@functools.lru_cache(4096)
def attributes_of_self(code: types.CodeType) -> list[str] | None:
    """Those that a method names, or `None` if it may get at others: it hands `self` on, or calls `super`."""
    if not code.co_argcount or "__class__" in code.co_freevars:
        return None
    uses = [chain for _, _, chain in references(code) if chain[0] in (code.co_varnames[0], "eval", "exec", "locals")]
    return [chain[1] for chain in uses] if all(len(chain) > 1 for chain in uses) else None
