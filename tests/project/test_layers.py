"""The shape that docs/code-map.md describes, read off the source."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from importlib.util import resolve_name

from tests.project.public_api import PINNED
from tests.support import ROOT

#: From the bottom up. A part may import only from earlier lines.
LAYERS = [
    "_version _optional _errors _kernel",
    "_histogram",
    "_measures",
    "_input",
    "_accumulators",
    "__init__",
    "_outputs",
    "_clusters",
    "monitor torch huggingface keras river tensorboard sklearn xgboost lightgbm dask _files plot",
    "_wire",
    "_server client spark",
    "_cli",
    "__main__",
]
HEIGHT = {part: height for height, line in enumerate(LAYERS) for part in line.split()}
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make", "_field_defaults"}
#: What a framework gives its subclasses or callers no other way to do.
FRAMEWORK_HOOKS = {"streampr.spark": {"_dummy", "_set"}, "streampr._server.kafka": {"_AUTO_OFFSET_RESET"}}

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted((ROOT / "streampr").rglob("*.py"))
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def nodes(module, *kinds):
    return [node for node in ast.walk(TREES[module]) if isinstance(node, kinds)]


def imports(module):
    """Each import as the module that it names, and the name taken from that, if any."""
    for node in nodes(module, ast.Import):
        yield from ((alias.name, None) for alias in node.names)
    for node in nodes(module, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
        for alias in node.names:
            is_part = base == "streampr" and alias.name in HEIGHT
            yield (f"{base}.{alias.name}", None) if is_part else (base, alias.name)


def part(module):
    return [*module.split("."), "__init__"][1]


def exports(package):
    """The names in a package's ``__all__``, and those that its ``__init__`` imports or defines."""
    module = f"{package}.__init__"
    listed = [
        ast.literal_eval(node.value)
        for node in nodes(module, ast.Assign)
        if ast.unparse(node.targets[0]) == "__all__"
    ]
    defined = [node.name for node in nodes(module, ast.FunctionDef)]
    return {name for _, name in imports(module)}.union(defined, *listed)


EDGES = [
    (module, *each) for module in TREES for each in imports(module) if each[0].split(".")[0] == "streampr"
]
BETWEEN_PARTS = [(source, target, name) for source, target, name in EDGES if part(source) != part(target)]


def test_imports_point_down():
    assert len(BETWEEN_PARTS) > 100
    assert [edge for edge in BETWEEN_PARTS if HEIGHT[part(edge[0])] <= HEIGHT[part(edge[1])]] == []


def test_a_package_is_reached_through_its_init():
    def is_offered(source, target, name):
        package = ".".join(target.split(".")[:2])
        if source == "streampr.__init__" and package == "streampr._accumulators":
            return True  # its classes that load on first use, named for type checkers
        return target == package and (f"{package}.__init__" not in TREES or name in {None, *exports(package)})

    assert [edge for edge in BETWEEN_PARTS if not is_offered(*edge)] == []


def test_no_private_name_is_imported():
    private = [
        (module, target, name)
        for module in TREES
        for target, name in imports(module)
        if (
            name and is_private(name) and not {f"{target}.{name}", f"{target}.{name}.__init__"} & TREES.keys()
        )
        or (not target.startswith("streampr") and any(map(is_private, target.split("."))))
    ]
    assert private == []


def test_underscore_names_stay_in_the_file_of_their_class():
    foreign = []
    for module in TREES:
        attributes = [node for node in nodes(module, ast.Attribute) if is_private(node.attr)]
        own = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
        own |= {node.name for node in nodes(module, ast.FunctionDef)}
        allowed = own | NAMED_TUPLE | FRAMEWORK_HOOKS.get(module, set())
        foreign += [(module, ast.unparse(node)) for node in attributes if node.attr not in allowed]
    assert foreign == []


def test_no_modules_import_each_other():
    needs = defaultdict(set)
    for source, target, name in EDGES:
        needs[source].add(f"{target}.{name}" if f"{target}.{name}" in TREES else target)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 100


def test_no_two_classes_share_a_name():
    """But for public ones, which each framework's adapter spells as that framework does."""
    public = set(re.findall(r"^\S+ (\w+)", PINNED.read_text(), re.MULTILINE))
    homes = defaultdict(list)
    for module in TREES:
        for node in nodes(module, ast.ClassDef):
            homes[node.name.lstrip("_")].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1 and name not in public} == {}


def test_the_monitors_sql_is_in_its_back_ends():
    sql = re.compile(
        r"\b(SELECT .* FROM|INSERT (OR \w+ )?INTO|DELETE FROM|UPDATE \S+ SET|CREATE TABLE|PRAGMA)\b"
    )
    homes = {
        module
        for module in TREES
        if part(module) != "_files"
        and any(sql.search(ast.unparse(node)) for node in nodes(module, ast.Constant, ast.JoinedStr))
    }
    assert homes and {home for home in homes if not home.startswith("streampr.monitor._backend.")} == set()


def test_the_core_imports_only_its_requirements():
    code = (
        "import sys, numpy; before = set(sys.modules);"
        "import streampr; streampr.PRAccumulator().update(1, 0.5);"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert set(loaded) - {"numpy", "sortedcontainers"} == {"streampr"}
