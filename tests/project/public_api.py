"""Every public name with its signature, and every flag. Run as a module, it rewrites public_api.txt."""

import argparse
import dataclasses
import importlib
import inspect
import os
import pkgutil
from pathlib import Path

import streampr

PINNED = Path(__file__).with_suffix(".txt")
MODULES = ["streampr"] + [
    f"streampr.{m.name}" for m in pkgutil.iter_modules(streampr.__path__) if m.name[0] != "_"
]
MODULES.append("streampr.torch.functional")
os.environ.setdefault("KERAS_BACKEND", "torch")


def signature(function):
    """Without annotations, whose spelling varies with the version of Python."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    )


def members(cls):
    """What streampr's own classes give ``cls``; a framework's base class is that framework's to keep."""
    own = [base for base in cls.__mro__ if base.__module__.split(".")[0] == "streampr"]
    if "__new__" in vars(cls) and not issubclass(cls, tuple):
        yield str(signature(cls.__new__))
    elif any("__init__" in vars(base) for base in own):
        yield str(signature(cls.__init__))
    elif issubclass(cls, tuple):
        yield f"({', '.join(cls._fields)})"
    else:
        yield ""
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in sorted({name for base in own for name in [*vars(base), *fields] if name[0] != "_"}):
        member = getattr(cls, name, None)
        yield f".{name}{signature(member) if inspect.isroutine(member) and callable(member) else ''}"


def describe(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        endings = members(value) if inspect.isclass(value) else [signature(value) if callable(value) else ""]
        yield from (f"{module_name} {name}{ending}" for ending in endings)


def describe_commands():
    from streampr._cli import _parser

    (commands,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in sorted(commands.choices.items()):
        flags = (
            flag
            for action in parser._actions
            for flag in action.option_strings
            if flag not in ("-h", "--help")
        )
        yield f"command {name} {' '.join(sorted(flags))}"


if __name__ == "__main__":
    lines = [line for module in MODULES for line in describe(module)]
    PINNED.write_text("\n".join([*lines, *describe_commands()]) + "\n")
