"""Finds the names that code mentions. State under any other name cannot matter to it."""

import dis
import functools
import inspect
from dataclasses import dataclass, field
from types import CodeType, FunctionType

from pkb._capture.origins import is_library_class

# With any of these, code can reach an attribute that it does not name.
_REFLECTION = frozenset(
    {"vars", "__dict__", "attrgetter", "methodcaller", "asdict", "astuple", "replace", "deepcopy"}
)
_COMPARISONS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")
# Methods that name all of an object's attributes, and that no call runs on an existing object.
LIFE_CYCLE = frozenset(
    {"__init__", "__post_init__", "__repr__", "__del__", "__getstate__", "__setstate__"}
)
# What modules and optimisers keep for saving and printing themselves.
_BOOKKEEPING = ("state_dict", "_non_persistent", "_graph", "_code", "_lineno_map", "_prologue")


@dataclass
class Mentions:
    globals: set[str] = field(default_factory=set)
    # Attributes, and strings that may name one.
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    reflects: bool = False
    # The names in the likes of `type(x) is float`, which tell a stand-in from the real thing.
    # An attribute has a dot before it.
    compared_types: set[str] = field(default_factory=set)


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """Includes the functions and classes that are defined within `code`."""
    found = Mentions()
    instructions = [*dis.get_instructions(code)]
    asks_types = any(
        (i.opname, i.argval) in (("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__"))
        for i in instructions
    )
    for index, instruction in enumerate(instructions):
        kind, name = instruction.opname, instruction.argval
        if (
            asks_types
            and instruction.opcode in dis.hasname
            and _is_compared(instructions[index : index + 12])
        ):
            found.compared_types.add(name if kind == "LOAD_GLOBAL" else f".{name}")
        if kind.endswith("_GLOBAL") or kind == "LOAD_NAME":
            found.globals.add(name)
            if name in ("getattr", "hasattr"):
                found.reflects |= not _takes_a_literal(instructions[index + 1 : index + 13])
        elif kind == "IMPORT_NAME":
            found.imports.add("." * instructions[index - 2].argval + name)
        elif instruction.opcode in dis.hasname:
            found.attributes.add(name)
    found.reflects |= not _REFLECTION.isdisjoint(code.co_names)

    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = mentions(constant)
            found.globals |= inner.globals
            found.attributes |= inner.attributes
            found.imports |= inner.imports
            found.reflects |= inner.reflects
            found.compared_types |= inner.compared_types
        else:
            strings = constant if isinstance(constant, tuple) else (constant,)
            found.attributes.update(s for s in strings if isinstance(s, str))
    return found


def _is_compared(rest: list[dis.Instruction]) -> bool:
    """Whether the name that `rest` starts with ends a comparison, or a list in one."""
    after = (i.opname for i in rest if not i.opname.startswith(("LOAD_", "BUILD_")))
    return next(after, None) in _COMPARISONS


def _takes_a_literal(rest: list[dis.Instruction]) -> bool:
    """Whether the instructions after the name of a function begin as in `(a.b, "c")`."""
    after = [i for i in rest if i.opname not in ("LOAD_ATTR", "PUSH_NULL")]
    ends = ("LOAD_CONST", "PRECALL", "CALL", "CALL_FUNCTION")
    return len(after) > 2 and after[1].opname == "LOAD_CONST" and after[2].opname in ends


@functools.lru_cache(maxsize=1024)
def inherited_mentions(cls: type) -> frozenset[str]:
    """The attributes that a library's methods may read on an instance of `cls`."""
    names: set[str] = set()
    for base in filter(is_library_class, cls.__mro__):
        for member in vars(base).values():
            member = member.fget if isinstance(member, property) else member
            if isinstance(member, FunctionType):
                code = getattr(inspect.unwrap(member), "__code__", member.__code__)
                names.update(code.co_names, (s for s in code.co_consts if isinstance(s, str)))
    return frozenset(
        name for name in names - {"meta"} if not any(part in name for part in _BOOKKEEPING)
    )
