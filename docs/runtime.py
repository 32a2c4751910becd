"""Griffe extensions for what the API reference cannot read off the source."""

import importlib
import inspect

import griffe


class Defaults(griffe.Extension):
    """Show a default's value in place of the name of a private constant."""

    def on_function(self, *, func, **_):
        for each in func.parameters:
            if isinstance(each.default, griffe.ExprName) and each.default.canonical_path.startswith(
                "streampr."
            ):
                constant = func.modules_collection[each.default.canonical_path]
                if constant.is_attribute and not isinstance(constant.value, griffe.ExprCall):
                    each.default = constant.value


class Torch(griffe.Extension):
    """``streampr.torch`` makes its functions and lists of arguments at import."""

    def on_package(self, *, pkg, **_):
        for path in "torch", "torch.functional":
            module = importlib.import_module(f"streampr.{path}")
            for name in module.__all__:
                value, found = getattr(module, name), pkg[f"{path}.{name}"]
                if found.is_attribute:
                    pkg[path].set_member(name, function(name, value, found.lineno))
                elif found.is_class:
                    found.docstring = docstring(value, found.final_target)
                    if "__new__" in vars(value):
                        found.final_target.set_member("__init__", function("__init__", value.__new__))


def docstring(value, parent):
    options = {"returns_multiple_items": False, "warn_missing_types": False, "warn_unknown_params": False}
    return griffe.Docstring(value.__doc__, parent=parent, parser="google", parser_options=options)


def function(name, value, line=None):
    parameters = (
        griffe.Parameter(
            "self" if each.name == "cls" else each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in inspect.signature(value).parameters.values()
    )
    made = griffe.Function(name, parameters=griffe.Parameters(*parameters), lineno=line)
    made.docstring = docstring(value, made) if value.__doc__ else None
    return made
