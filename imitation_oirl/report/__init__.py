"""Pictures and findings about what was learned. They need matplotlib, and the page needs Jinja2."""

from imitation_oirl.report.curves import plot_curve, plot_discriminator, plot_learning, plot_usage_curves
from imitation_oirl.report.film import Film, RenderError, plot_filmstrip, record_film
from imitation_oirl.report.findings import Finding, list_findings
from imitation_oirl.report.grids import plot_paths, plot_reward, reward_maps
from imitation_oirl.report.influence import (
    input_influence,
    input_response,
    patch_influence,
    plot_influence,
    plot_patches,
    plot_response,
    reward_inputs,
)
from imitation_oirl.report.options import option_durations, option_usage, plot_durations, plot_timelines, plot_usage
from imitation_oirl.report.page import write_report
from imitation_oirl.report.rewards import option_rewards, plot_pay, plot_progress
from imitation_oirl.report.routes import plot_routes
from imitation_oirl.report.study import Study, study_run
from imitation_oirl.report.style import option_color
from imitation_oirl.rewards.returns import pay_rates, steps_of

__all__ = [
    "Film",
    "Finding",
    "RenderError",
    "Study",
    "input_influence",
    "input_response",
    "list_findings",
    "option_color",
    "option_durations",
    "option_rewards",
    "option_usage",
    "patch_influence",
    "pay_rates",
    "plot_curve",
    "plot_discriminator",
    "plot_durations",
    "plot_filmstrip",
    "plot_influence",
    "plot_learning",
    "plot_patches",
    "plot_paths",
    "plot_pay",
    "plot_progress",
    "plot_response",
    "plot_reward",
    "plot_routes",
    "plot_timelines",
    "plot_usage",
    "plot_usage_curves",
    "record_film",
    "reward_inputs",
    "reward_maps",
    "steps_of",
    "study_run",
    "write_report",
]
