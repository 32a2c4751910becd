"""The manual builds without a warning, and its API reference describes every public name."""

import ast
import doctest
import functools
import inspect
import re
import runpy

import pytest

from tests.project.public_api import MODULES, PINNED
from tests.support import ROOT, need, unavailable

LINES = [line.split(" ", 1) for line in PINNED.read_text().splitlines()]
NAMES = {module: [rest.split("(")[0] for first, rest in LINES if first == module] for module in MODULES}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built in this process, to share the import of torch. Any warning is in the captured log."""
    for tool in "material", "mkdocstrings", "torchmetrics":
        need(tool)
    folder = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        config = need("mkdocs.config").load_config("mkdocs.yml", strict=True, site_dir=str(folder))
        need("mkdocs.commands.build").build(config)
    return {page.relative_to(folder).as_posix(): page.read_text("utf-8") for page in folder.rglob("*.html")}


def parts(module, name):
    """The object that holds a public name, the name's last part, and its value there."""
    *owners, last = name.split(".")
    owner = functools.reduce(getattr, owners, need(module))
    return owner, last, inspect.getattr_static(owner, last, None) if owners else getattr(owner, last)


def is_code(value):
    return inspect.isroutine(value) or inspect.isclass(value) or isinstance(value, property)


def is_a_frameworks_setting(owner, name, value):
    """Such as torchmetrics' ``higher_is_better``, which we only set."""
    foreign = [base for base in getattr(owner, "__mro__", ()) if not base.__module__.startswith("streampr")]
    return not is_code(value) and any(hasattr(base, name) for base in foreign)


def own_docstring(owner, name):
    """Without any that comes from another library's base class, or that a dataclass makes up."""
    if not inspect.isclass(owner):
        text = getattr(owner, name).__doc__
        return None if (text or "").startswith(f"{name}(") else text
    ours = [vars(base) for base in owner.__mro__ if base.__module__.startswith("streampr")]
    return next(filter(None, (each[name].__doc__ for each in ours if name in each)), None)


def is_listed_attribute(owner, name):
    """Under Args, names may share an entry. Under Attributes, the site would garble that."""
    args, _, attributes = (owner.__doc__ or "").partition("Attributes:")
    return re.search(rf"(?m)^ *(\w+, )*{name}(, \w+)*: ", args) or re.search(rf"(?m)^ *{name}: ", attributes)


@pytest.mark.parametrize("module", MODULES)
def test_help_describes_every_public_name(module):
    missing = []
    for name in NAMES[module]:
        owner, last, value = parts(module, name)
        if is_code(value):
            described = own_docstring(owner, last)
        elif inspect.isclass(owner):
            described = is_listed_attribute(owner, last) or is_a_frameworks_setting(owner, last, value)
        else:  # help() shows no docstring of a constant
            continue
        missing += [] if described else [name]
    assert need(module).__doc__ and not missing


@pytest.mark.parametrize("module", MODULES)
def test_the_api_reference_has_every_public_name(site, module):
    pages = "".join(text for path, text in site.items() if path.startswith("reference/api/"))
    anchors = set(re.findall(r' id="(streampr[\w.]*)"', pages))
    shown = [parts(module, name) for name in NAMES[module] if f"{module}.{name}" in anchors]
    # A method that classes share may be shown on just one of them.
    methods = {(last, own_docstring(owner, last)) for owner, last, value in shown if is_code(value)}
    missing = []
    for name in NAMES[module]:
        owner, last, value = parts(module, name)
        shared = "." in name and (
            (last, own_docstring(owner, last)) in methods
            if is_code(value)
            else is_listed_attribute(owner, last) or is_a_frameworks_setting(owner, last, value)
        )
        missing += [] if shared or f"{module}.{name}" in anchors else [name]
    assert not missing


def test_the_command_reference_has_every_flag(site):
    sections = re.split(r'<h2 id="streampr-(\w+)"', site["reference/cli.html"])
    tables = {
        name: text.partition("<table>")[2] for name, text in zip(sections[1::2], sections[2::2], strict=True)
    }
    for name, *flags in (rest.split() for first, rest in LINES if first == "command"):
        assert set(flags) <= set(re.findall(r"-[\w-]+", tables[name])), name


def test_the_site_loads_nothing_from_the_network(site):
    assert not re.findall(
        r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//.*', "".join(site.values())
    )


def modules_with_examples():
    for path in sorted((ROOT / "streampr").rglob("*.py")):
        if ">>> " in path.read_text("utf-8"):
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_the_examples_in_docstrings_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    # From the source, since some public objects change their __module__, and doctest would then skip them.
    for node in ast.walk(ast.parse(inspect.getsource(need(module)))):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            test = doctest.DocTestParser().get_doctest(node.value.value, {}, module, module, node.lineno - 1)
            runner.run(test, out=report.append)
    if missing := re.search(r"No module named '(?!streampr)(\w+)", "".join(report)):
        unavailable(missing[1])
    assert runner.tries and not runner.failures, "".join(report)


def test_the_detection_example_finds_a_threshold_for_each_class(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "detect_boxes.py"))
    assert 0.7 < example["figures"]["map_50"] < 0.86  # 85% of the objects are found
    assert capsys.readouterr().out.count("90% are right") == 3
