"""Every error that syncd raises has a code, and every code has an entry in the manual."""

import ast
import importlib
import pkgutil
import re
from functools import cache
from pathlib import Path

import syncd

PACKAGE_DIRECTORY = Path(syncd.__file__).parent
TROUBLESHOOTING_PAGE = PACKAGE_DIRECTORY.parent / "docs" / "troubleshooting.md"


@cache
def find_error_classes():
    for module in pkgutil.walk_packages(syncd.__path__, "syncd."):
        if module.name != "syncd.__main__":
            importlib.import_module(module.name)
    classes = [syncd.SyncdError]
    for error_class in classes:
        classes += error_class.__subclasses__()
    return {cls.__name__: cls for cls in classes if cls.__module__.startswith("syncd.")}


@cache
def list_calls():
    return [
        (f"{path.relative_to(PACKAGE_DIRECTORY)}:{node.lineno}", node)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
    ]


def list_alternatives(expression):
    """Return the values that a conditional or `or` expression can take."""
    if isinstance(expression, ast.IfExp):
        return list_alternatives(expression.body) + list_alternatives(expression.orelse)
    if isinstance(expression, ast.BoolOp):
        return [node for operand in expression.values for node in list_alternatives(operand)]
    return [expression]


def find_codes():
    """Return each class's default code, and each string in a `code=` argument."""
    return {cls.code for cls in find_error_classes().values()} | {
        node.value
        for _, call in list_calls()
        for keyword in call.keywords
        if keyword.arg == "code"
        for node in list_alternatives(keyword.value)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


def test_exported_error_classes_are_always_given_a_specific_code():
    generic_names = find_error_classes().keys() & set(syncd.__all__)
    locations = [
        location
        for location, call in list_calls()
        if getattr(call.func, "id", None) in generic_names
        and "code" not in {keyword.arg for keyword in call.keywords}
    ]
    assert locations == []


def test_troubleshooting_page_lists_exactly_the_codes_in_use():
    documented = re.findall(r"^\| `([a-z0-9-]+)` \|", TROUBLESHOOTING_PAGE.read_text(), re.M)
    assert find_codes() == set(documented)
    assert len(documented) == len(set(documented))
