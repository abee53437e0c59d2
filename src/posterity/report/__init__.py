"""Plots, each a function that returns a Matplotlib figure, and the HTML report."""

from posterity.report.calibration_plots import plot_calibration, plot_local, plot_recovery
from posterity.report.comparison_plots import plot_comparison
from posterity.report.page import write_report, write_verdict
from posterity.report.population_plots import plot_group_fits, plot_groups, plot_vpc
from posterity.report.posterior_plots import plot_marginals, plot_pairs
from posterity.report.prediction_plots import plot_prediction
from posterity.report.predictive_plots import plot_predictive
from posterity.report.profile_plots import plot_profiles
from posterity.report.residual_plots import plot_residuals
from posterity.report.training_plots import plot_training

__all__ = [
    "plot_calibration",
    "plot_comparison",
    "plot_group_fits",
    "plot_groups",
    "plot_local",
    "plot_marginals",
    "plot_pairs",
    "plot_prediction",
    "plot_predictive",
    "plot_profiles",
    "plot_recovery",
    "plot_residuals",
    "plot_training",
    "plot_vpc",
    "write_report",
    "write_verdict",
]
