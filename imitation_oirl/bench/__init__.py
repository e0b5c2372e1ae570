"""Benchmark suites. Running them (``runner``), aggregating them (``summary``) and drawing them are separate steps."""

SUITES = {
    **dict.fromkeys(
        ("outside", "gait", "grids", "mazes", "adapt", "imitation", "ablation"), "imitation_oirl.bench.transfer"
    ),
    "tabular": "imitation_oirl.bench.tabular",
    "skills": "imitation_oirl.bench.skills",
}
"""For each suite, the module whose ``SUITES`` holds it. A module is imported only when its suite is asked for."""
