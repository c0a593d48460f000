"""Lists the public names of the modules that it is given, with each function's and class's parameters.

Run it with a release's source on the path: `PYTHONPATH=DIR/controller python -m hack.release.names MODULE...`
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import json
import sys


def parameters(function):
    """A parameter that may be left out ends in "=", and one that must be named begins with "*"."""
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = getattr(node, "targets", None) or [node.target]
            yield from (
                name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)
            )


def _members(name, cls):
    has_init = dataclasses.is_dataclass(cls) or (
        "__init__" in vars(cls) and not getattr(cls, "_is_protocol", False)
    )
    yield name, parameters(cls) if has_init and not issubclass(cls, enum.Enum) else None
    for member in (*vars(cls), *getattr(cls, "__members__", ())):
        if not member.startswith("_"):
            value = getattr(cls, member)
            yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) else None


def names_of(module):
    for name in _defined_in(module):
        value = getattr(module, name)
        if name.startswith("_") or name == "log" or type(value).__name__ == "TypeVar":
            continue
        if inspect.isclass(value) and value.__module__ == module.__name__:
            yield from _members(name, value)
        else:
            yield name, parameters(value) if inspect.isfunction(value) else None


if __name__ == "__main__":
    found = {
        path: dict(names_of(importlib.import_module(f"pytorchjob_operator.{path}"))) for path in sys.argv[1:]
    }
    print(
        "{\n"
        + ",\n".join(f" {json.dumps(path)}: {json.dumps(names)}" for path, names in found.items())
        + "\n}"
    )
