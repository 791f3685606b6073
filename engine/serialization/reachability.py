"""Finds the parts of a module that can matter to a function, by the names that it mentions."""

import ast
import re
from collections.abc import Iterable, Iterator

# With any of these, code can get at another module's function without naming it.
_LOOKUPS_ELSEWHERE = frozenset(
    {"modules", "import_module", "__import__", "getmodule", "__globals__", "f_globals"}
    | {"resolve_name", "f_locals", "f_back"}
)
LOOKUPS = _LOOKUPS_ELSEWHERE | {"globals", "locals", "vars", "eval", "exec"}
# With these, code sees its own text or its lines' numbers.
_VIEWS_OF_SOURCE = frozenset(
    {"getsource", "getsourcelines", "f_lineno", "tb_lineno", "co_firstlineno", "linecache"}
    | {"format_exc", "format_exception", "format_tb", "extract_tb", "extract_stack"}
)
# With these, `__file__` leads to another file than its own.
_WAYS_TO_SIBLINGS = frozenset({"parent", "parents", "dirname", "with_name", "with_suffix"})
# With these, data may name a function, as a pickled model names its tokenizer.
_LOADERS = frozenset(
    {"pickle", "cloudpickle", "dill", "joblib", "read_pickle", "allow_pickle", "locate"}
)
_MAIN_GUARD = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def as_imported(source: bytes) -> ast.Module:
    """Parse a module, without what only runs when it is a script."""
    body: list[ast.stmt] = []
    for statement in ast.parse(source).body:
        match statement:
            case ast.If(test, orelse=otherwise) if ast.dump(test) == _MAIN_GUARD:
                body += otherwise
            case _:
                body.append(statement)
    return ast.Module(body, [])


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


def looks_up_dynamically(statements: Iterable[ast.AST]) -> bool:
    """Return whether these could get at their module's functions or text without naming them."""
    for statement in statements:
        names = set(_identifiers_in(statement))
        if not names.isdisjoint(LOOKUPS | _VIEWS_OF_SOURCE):
            return True
        if "__file__" in names and names.isdisjoint(_WAYS_TO_SIBLINGS):
            return True
    return False


def loads_by_name(code: ast.AST) -> bool:
    """Return whether it may load data that names a function."""
    return not _LOADERS.isdisjoint(_identifiers_in(code))


def loadable_functions(module: ast.Module) -> set[str]:
    """Return the functions that data may name. None would name the job's own entry points."""
    return {s.name for s in module.body if isinstance(s, _Definition)} - {"Flow", "Reduce"}


def words_in(texts: Iterable[str]) -> Iterator[str]:
    """Yield what a library might take for a name, as pandas does in `query("@limit(x)")`."""
    return (word for text in texts for word in re.findall(r"\w+", text))


def may_use(module: ast.AST, other: str, *, is_package: bool) -> bool:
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
    nodes = [node for tree in trees for node in ast.walk(tree)]
    yield from (node.id for node in nodes if isinstance(node, ast.Name))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    yield from words_in(constant for constant in constants if isinstance(constant, str))


def _identifiers_in(tree: ast.AST) -> Iterator[str]:
    harmless: set[ast.AST] = set()
    for node in ast.walk(tree):  # which comes to a call before its parts
        match node:
            # Those of a PyTorch model, and the `vars` of an object
            case ast.Call(ast.Attribute(attr="eval" | "modules") as function, [], []):
                harmless.add(function)
            case ast.Call(ast.Name("vars") as function, [_]):
                harmless.add(function)
            # These need only the file's name.
            case ast.Call(
                ast.Attribute(attr="basename" | "exists" | "getLogger"),
                [ast.Name("__file__") as file],
            ):
                harmless.add(file)
            case ast.Name(name) | ast.Attribute(attr=name) if node not in harmless:
                yield name
            case ast.alias(name):
                yield name
            case ast.ImportFrom(str(name)) if name in _LOADERS:
                yield name
