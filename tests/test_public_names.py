import ast
import typing
from pathlib import Path

import pytest

import cartwheel


def test_type_checkers_and_programs_get_the_same_names_from_the_same_modules():
    imports = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(cartwheel.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cartwheel.")
        for alias in node.names
    }
    assert {name: getattr(cartwheel, name).__module__ for name in dir(cartwheel)} == imports


def test_the_hints_of_the_clients_methods_can_be_read():
    for method in (cartwheel.submit, cartwheel.Client.submit, cartwheel.Client.jobs):
        assert "return" in typing.get_type_hints(method)


def test_a_cluster_that_is_no_name_is_not_taken_for_the_default():
    with pytest.raises(AttributeError), cartwheel.Client(Path("inline")) as client:
        client.jobs()
