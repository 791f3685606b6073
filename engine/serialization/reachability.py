"""Finds the parts of a module that can matter to a function, by the names that it mentions."""

import ast
from collections.abc import Iterable, Iterator

# With any of these, code can get at another module's function without naming it.
_LOOKUPS_ELSEWHERE = frozenset(
    {"modules", "import_module", "__import__", "getmodule", "__globals__", "f_globals"}
)
LOOKUPS = _LOOKUPS_ELSEWHERE | {"globals", "locals", "vars", "eval", "exec"}

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def within_reach(module: ast.Module, names: Iterable[str]) -> list[ast.AST]:
    """Return what runs on import, and the top-level functions that it or these names lead to."""
    plain = [s for s in module.body if isinstance(s, _Definition) and not s.decorator_list]
    unreached: dict[str, list[ast.AST]] = {}
    for definition in plain:
        unreached.setdefault(definition.name, []).append(definition)
    left_out: set[ast.AST] = set(plain)
    on_import: list[ast.AST] = [s for s in module.body if s not in left_out]
    defaults = [default for definition in plain for default in _computed_defaults(definition)]
    pending = {*names, *_variables_in([*on_import, *defaults])}
    while pending:
        reached = unreached.pop(pending.pop(), [])
        left_out.difference_update(reached)
        pending.update(_variables_in(reached))
    return [statement for statement in module.body if statement not in left_out] + defaults


def looks_up_dynamically(module: ast.Module) -> bool:
    return not LOOKUPS.isdisjoint(_identifiers_in(module))


def may_use(module: ast.Module, other: str, *, is_package: bool) -> bool:
    """Return whether the module could call a function of the module named `other`."""
    name = other.rpartition(".")[2]
    for node in ast.walk(module):
        match node:
            case ast.ImportFrom(level=level) if level and is_package:
                return True
            case ast.alias(str(dotted)) | ast.ImportFrom(str(dotted)):
                if name in dotted.split("."):
                    return True
            case ast.Attribute(attr=attribute) if attribute == name != other:
                return True
    return not _LOOKUPS_ELSEWHERE.isdisjoint(_identifiers_in(module))


def _computed_defaults(definition: _Definition) -> Iterator[ast.AST]:
    for default in (*definition.args.defaults, *definition.args.kw_defaults):
        if default is not None and not isinstance(default, ast.Constant):
            yield default


def _variables_in(trees: Iterable[ast.AST]) -> Iterator[str]:
    return (node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))


def _identifiers_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
                yield name
