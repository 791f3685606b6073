import ast
from pathlib import Path

import cartwheel


def test_type_checkers_and_programs_get_the_same_names_from_the_same_modules():
    imports = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(cartwheel.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cartwheel.")
        for alias in node.names
    }
    assert {name: getattr(cartwheel, name).__module__ for name in dir(cartwheel)} == imports
