"""The scripts in tools/ run too long to be tested whole, but they must at least import."""

from importlib import import_module
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
PARTS = [f"benchmarks.{path.stem}" for path in sorted(TOOLS.glob("benchmarks/[a-z]*.py"))]


@pytest.mark.parametrize("name", ["benchmark", "build_models", "study", *PARTS])
def test_a_tool_imports_what_exists(name, monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    assert Path(import_module(name).__file__).is_relative_to(TOOLS)
