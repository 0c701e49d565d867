"""Prints the public names of the `troupe` package that Python finds, and the ways to call each."""

import builtins
import importlib
import inspect
from unittest import mock

IMPORT = builtins.__import__


def import_without_tensorflow(name, *arguments, **options):
    """troupe.keras needs TensorFlow to run, but not to show its signatures."""
    if name.partition(".")[0] in ("keras", "tensorflow"):
        return mock.MagicMock()
    return IMPORT(name, *arguments, **options)


def calls(name, function, skipped):
    """Lines that stay true when an optional parameter is added, or a required one becomes optional."""
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{name} takes the keyword {parameter.name}"
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} as argument {position}"
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for count in range(sum(each.default is each.empty for each in named), len(named) + 1):
        yield f"{name} can be given {count} arguments"


def names(name, value, skipped=0):
    yield name
    if inspect.isfunction(value):
        yield from calls(name, value, skipped)
    elif inspect.isclass(value) and issubclass(value, tuple):
        yield from (f"{name}.{field} is item {index}" for index, field in enumerate(value._fields))
    elif inspect.isclass(value):
        for key, member in inspect.getmembers(value):
            if not key.startswith("_") or key in ("__init__", "__call__", "__enter__", "__exit__"):
                yield from names(f"{name}.{key}", member, skipped=1)


builtins.__import__ = import_without_tensorflow
for module in map(importlib.import_module, ["troupe", "troupe.keras"]):
    for public in module.__all__:
        print(*names(f"{module.__name__}.{public}", getattr(module, public)), sep="\n")
