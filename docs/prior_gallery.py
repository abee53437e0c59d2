"""Draw priors.png: every family, whole and truncated, on two scales."""

import dataclasses
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from posterity import priors

BOUNDS = (0.5, 4.0)
LOG10 = {"parameter_scale": "log10"}
FAMILIES = [
    priors.Uniform(0.1, 6),
    priors.Normal(3, 1),
    priors.Laplace(3, 1),
    priors.Cauchy(3, 1),
    priors.Gamma(3, 0.7),
    priors.Exponential(2),
    priors.Rayleigh(2),
    priors.ChiSquare(4),
    priors.LogUniform(0.2, 6),
    priors.LogNormal(0.5, 0.6),
    priors.LogLaplace(0.5, 0.5),
    priors.ParameterScaleUniform(-0.5, 0.8, **LOG10),
    priors.ParameterScaleNormal(0.2, 0.3, **LOG10),
    priors.ParameterScaleLaplace(0.2, 0.3, **LOG10),
]

figure = Figure(figsize=(11, 9), layout="constrained")
theta, z = np.linspace(0.01, 7, 700), np.linspace(-1, 1, 700)
for family, (linear, scaled) in zip(FAMILIES, figure.subplots(7, 4).reshape(-1, 2), strict=True):
    positive = dataclasses.replace(family, bounds=(0, np.inf), **LOG10)
    truncated = dataclasses.replace(family, bounds=BOUNDS, **LOG10)
    linear.plot(theta, family.pdf(theta), color="grey", label="whole")
    linear.fill_between(theta, truncated.pdf(theta), alpha=0.6, label=f"bounds={BOUNDS}")
    scaled.plot(z, positive.pdf(z, scaled=True), color="grey")
    scaled.fill_between(z, truncated.pdf(z, scaled=True), alpha=0.6)
    arguments = ", ".join(f"{value:g}" for value in family.arguments.values())
    linear.set_title(f"{type(family).__name__}({arguments})", loc="left", fontsize=10)
    scaled.set_title("log₁₀ θ", loc="right", fontsize=9, color="grey")
    for axes in (linear, scaled):
        axes.set(yticks=[], ylim=(0, None))
        axes.spines[["left", "top", "right"]].set_visible(False)
figure.legend(*linear.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure.savefig(Path(__file__).with_name("priors.png"), dpi=80)
