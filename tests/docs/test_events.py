"""The manual's table of log events lists exactly the events that syncd emits."""

import ast
import re
from pathlib import Path

import syncd
from syncd.state.run_report import UNHEALTHY_STATES

PACKAGE_DIRECTORY = Path(syncd.__file__).parent
LEVELS = ("info", "warning", "error")


def find_emitted_events():
    event_names = {f"pipeline_{state}" for state in UNHEALTHY_STATES}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        module_names = {
            node.asname or node.name
            for node in nodes
            if isinstance(node, ast.alias) and node.name == "event_log"
        }
        function_names = {f"{name}.{level}" for name in module_names for level in LEVELS}
        event_names |= {
            ast.literal_eval(node.args[0])
            for node in nodes
            if isinstance(node, ast.Call) and ast.unparse(node.func) in function_names
        }
    return event_names


def find_documented_events():
    manual = "".join(map(Path.read_text, (PACKAGE_DIRECTORY.parent / "docs").rglob("*.md")))
    table = manual.split("| Event | Level | Fields |\n")[1].partition("\n\n")[0]
    first_cells = [row.split("|")[1] for row in table.splitlines()]
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def test_event_table_lists_exactly_the_emitted_events():
    assert find_documented_events() == find_emitted_events()
