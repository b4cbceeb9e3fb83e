"""No module imports itself by way of others, not even inside a function or for its types."""

import ast
import graphlib
from pathlib import Path

import abreast

ROOT = Path(abreast.__file__).parent
FILES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}
ALLOWED = {
    # `Array`'s methods are looked up in a table, which the functions fill when it is first read.
    ("abreast.arrays.dispatch", "abreast.arrays.functions"),
    # The Array API has an array return its namespace.
    ("abreast.arrays.array", "abreast"),
}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names):
                inner = (f"{module}.{alias.name}" for alias in names)
                yield from (name if name in FILES else module for name in inner)
            case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(name)]):
                yield name


def test_imports_make_no_cycle():
    graph = {
        name: {x for x in imported_by(file) if x in FILES and (name, x) not in ALLOWED}
        for name, file in FILES.items()
    }
    assert "abreast.regions.offloading.engine" in graph["abreast.regions.offloading.watch"]
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(FILES)
