"""Reads from a kernel's source which memory it may write."""

import ast
import functools
import inspect
import textwrap
from collections import defaultdict
from types import FunctionType

# The functions of triton.language that only hand a pointer on.
_HARMLESS = ("make_block_ptr", "advance", "multiple_of", "max_contiguous", "where")


@functools.cache
def written_parameters(function: FunctionType) -> frozenset[str]:
    """Those from which a pointer may get into any call but a load."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    # The parameters that each variable may point into.
    origins = defaultdict(set, {name: {name} for name in inspect.signature(function).parameters})

    def calls(node: ast.AST, *names: str) -> bool:
        match node:
            case ast.Call(ast.Attribute(ast.Name(module), name)) if name in names:
                found = function.__globals__.get(module)
                return getattr(found, "__name__", None) == "triton.language"
        return False

    def reach(node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return origins[node.id]
        if calls(node, "load") or (isinstance(node, ast.Attribute) and node.attr == "dtype"):
            return set()
        return set().union(*map(reach, ast.iter_child_nodes(node)))

    # Each step takes a pointer from a statement's expressions to the names that it binds.
    steps = [
        (name.id, node)
        for node in ast.walk(tree)
        for field in ("target", "targets", "optional_vars")
        for target in _listed(getattr(node, field, []))
        for name in ast.walk(target)
        if isinstance(name, ast.Name)
    ]
    is_growing = True
    while is_growing:
        is_growing = False
        for name, node in steps:
            found = reach(node.iter if isinstance(node, ast.For) else node)
            is_growing |= not found <= origins[name]
            origins[name] |= found

    escapes = (n for n in ast.walk(tree) if isinstance(n, ast.Call) and not calls(n, *_HARMLESS))
    return frozenset().union(*map(reach, escapes))


def makes_pointers(function: FunctionType) -> bool:
    """Whether it, or a kernel that it names, may turn an integer into an address."""
    found = [function]
    for each in found:
        names = each.__code__.co_names
        if "pointer_type" in names or "pi32_t" in names:
            return True
        inner = (getattr(each.__globals__.get(name), "fn", None) for name in names)
        found += [f for f in inner if isinstance(f, FunctionType) and f not in found]
    return False


def _listed(nodes: ast.AST | list[ast.AST] | None) -> list[ast.AST]:
    return [nodes] if isinstance(nodes, ast.AST) else nodes or []
