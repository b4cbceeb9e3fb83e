"""Every public name has a docstring, and those that NumPy lacks are in the manual's index."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import abreast as ab
from abreast.cli import main
from abreast.kernels.external import External
from abreast.kernels.kernel import Kernel, Launch
from abreast.runtime.counters import Stats
from abreast.switching.natives import Native
from abreast.switching.switchables import Switchable

INDEX = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
MODULES = ["ab", "control", "dask", "random", "simt"]


def exported(module_name):
    if module_name == "dask":
        pytest.importorskip("distributed")
    module = ab if module_name == "ab" else importlib.import_module(f"abreast.{module_name}")
    return {name: getattr(module, name) for name in module.__all__}


def methods(kind):
    return {
        name: member
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("abreast.")
        for name, member in vars(base).items()
        if not name.startswith("_")
        if inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
    }


def undocumented(named):
    """A class needs a docstring of its own. A method may inherit one."""
    for name, value in named.items():
        if (callable(value) or inspect.ismodule(value)) and not value.__doc__:
            yield name
        if inspect.isclass(value):
            yield from (
                f"{name}.{method}"
                for method in methods(value)
                if not inspect.getdoc(getattr(value, method))
            )


def unlisted(mentions):
    return [x for x in mentions if not re.search(rf"`(@|with )?{re.escape(x)}\b", INDEX)]


@pytest.mark.parametrize("module", MODULES)
def test_exported_names_have_docstrings(module):
    assert list(undocumented(exported(module))) == []


@pytest.mark.parametrize("module", ["fft", "linalg"])
def test_numpys_submodules_export_only_its_names_with_docstrings(module):
    numpys = set(getattr(np, module).__all__)
    assert exported(module).keys() == numpys & vars(getattr(ab, module)).keys()
    assert list(undocumented(exported(module))) == []


@pytest.mark.parametrize("kind", [External, Kernel, Launch, Native, Stats, Switchable])
def test_returned_objects_have_docstrings(kind):
    assert list(undocumented({kind.__name__: kind})) == []


@pytest.mark.parametrize("group", ["atomic", "local", "shared"])
def test_simts_groups_have_docstrings(group):
    assert list(undocumented(vars(getattr(ab.simt, group)))) == []


@pytest.mark.parametrize("module", MODULES)
def test_the_index_has_every_name_that_numpy_lacks(module):
    names = exported(module).keys() - (dir(np) if module == "ab" else ())
    assert unlisted(f"{module}.{name}" for name in sorted(names)) == []


@pytest.mark.parametrize("module", MODULES)
def test_the_index_has_no_name_that_is_gone(module):
    listed = set(re.findall(rf"`(?:@|with )?{module}\.([a-zA-Z]\w*)", INDEX))
    assert listed and listed <= exported(module).keys()


def test_the_index_has_every_command():
    assert unlisted(f"abreast {name}" for name in main.commands) == []
    assert unlisted(main.commands["ctl"].commands) == []
