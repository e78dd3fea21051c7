import ast
import sys

import pytest

from pibox.core import resources


@pytest.mark.parametrize(
    "file",
    [*sorted(resources.ENTRY.rglob("*.py")), *sorted(resources.SSH.glob("*.py")), *resources.CHECKS.glob("ask_*.py")],
    ids=lambda file: file.name,
)
def test_code_for_targets_is_python_3_9_and_its_standard_library(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.split(".")[0] for name in imported} <= sys.stdlib_module_names - {"tomllib"} | {"pibox_ssh"}
