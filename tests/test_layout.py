import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"atomic", "moved", "parallel"},
    {"demos"},
    {"skills"},
    {"rewards"},
    {"rl"},
    {"algorithms", "envs"},
    {"tabular"},
    {"runs"},
    {"report"},
    {"bench"},
    {"cli"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_sb3_options_never_imports_imitation():
    assert not [
        name
        for path in (ROOT / "sb3_options").glob("*.py")
        for name in imported_by(path)
        if name.startswith("imitation")
    ]


def test_sb3_options_has_no_import_circle():
    graph = {
        path.stem: {name.split(".")[1] for name in imported_by(path) if name.startswith("sb3_options.")}
        for path in (ROOT / "sb3_options").glob("*.py")
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises on a circle.
    assert order.index("networks") < order.index("acting") < order.index("policies")


def test_imitation_oirl_has_no_import_circle():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("imitation_oirl/**/*.py")
    }
    graph = {
        module: {x for name in imported_by(path) for x in (name, name.rpartition(".")[0]) if x in modules}
        for module, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("imitation_oirl.algorithms.checkpoint") < order.index("imitation_oirl.algorithms.trainer")


@pytest.mark.parametrize("package", sorted(DEPTH.keys() - LAYERS[0]))
def test_imports_run_one_way(package):
    names = {name for path in (ROOT / "imitation_oirl" / package).rglob("*.py") for name in imported_by(path)}
    others = {name.split(".")[1] for name in names if name.startswith("imitation_oirl.")} - {package}
    assert {other for other in others if DEPTH[other] >= DEPTH[package]} == set()


def test_importing_loads_no_simulator_and_a_missing_imitation_names_its_command():
    script = """
import sys, stable_baselines3, sb3_options
theirs = set(sys.modules)  # SB3 2.2 loads matplotlib itself.
sys.modules["imitation"] = None
try:
    import imitation_oirl
except ImportError as error:
    print(error)
del sys.modules["imitation"]
import imitation_oirl
print({"mujoco", "minigrid", "ray", "matplotlib"} & (set(sys.modules) - theirs))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "pip install --no-deps imitation" in output
    assert output.endswith("set()\n")
