"""One name, one meaning: a reader who searches for a class finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent


def defined_types(source):
    """The public classes and type aliases of a module."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
            yield node.target.id


def test_classes_and_aliases_are_found():
    assert list(defined_types("class A: ...\nB: TypeAlias = int\nC: int = 1")) == ["A", "B"]


def test_no_two_public_types_share_a_name():
    homes = defaultdict(set)
    for folder in ("eqsat_tensor", "rules", "extract"):
        for path in (ROOT / folder).rglob("*.py"):
            for name in defined_types(path.read_text()):
                homes[name].add(str(path.resolve().relative_to(ROOT.resolve())))
    assert not {name: paths for name, paths in homes.items() if len(paths) > 1 and not name.startswith("_")}
