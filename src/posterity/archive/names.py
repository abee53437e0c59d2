"""Where the class of each stored name is defined.

A class may move, or be renamed. A released name may go only if a migration replaces it.
"""

import re

HOMES = {
    "ball": "distance",
    "bank.flat": "estimators.structures.vectors",
    "bank.image": "estimators.structures.images",
    "bank.parts": "estimators.structures.vectors",
    "bank.projection": "estimators.structures.projection",
    "bank.series": "estimators.structures.series",
    "bank.set": "estimators.structures.sets",
    "checks.features": "checks.scaled_features",
    "checks.information": "checks.information",
    "checks.kernel-basis": "checks.features",
    "checks.log-scale": "checks.features",
    "checks.neighbours": "checks.local_sbc",
    "checks.rival": "checks.rivals",
    "checks.scale": "checks.features",
    "checks.synthetic-likelihood": "checks.rivals",
    "checks.typicality": "checks.misspecification",
    "checks.validation": "checks.validation",
    "checks.varying-regression": "checks.rivals",
    "conditioned": "results.distributions",
    "density.autoregressive": "estimators.densities.autoregressive",
    "density.categorical": "estimators.densities.categorical",
    "density.flow-matching": "estimators.densities.flow_matching",
    "density.gaussian": "estimators.densities.mixture",
    "density.generator": "estimators.densities.generator",
    "density.mixture": "estimators.densities.mixture",
    "density.quantile": "estimators.densities.quantile",
    "density.ratio": "estimators.densities.ratio",
    "density.riemann": "estimators.densities.riemann",
    "density.series": "estimators.densities.series",
    "density.spline": "estimators.densities.spline",
    "density.transport": "estimators.densities.transport",
    "distance": "distance",
    "estimator": "estimators.estimator",
    "estimator.emulator": "estimators.emulator",
    "estimator.fitted": "estimators.fitted",
    "estimator.fixed": "estimators.layers",
    "estimator.frame": "estimators.whitening",
    "estimator.history": "estimators.schedule",
    "estimator.inputs": "estimators.inputs",
    "estimator.network": "estimators.network",
    "estimator.ratio-classifier": "estimators.ratio_classifier",
    "estimator.scaling": "estimators.scaling",
    "estimator.targets": "estimators.targets",
    "estimator.training": "estimators.schedule",
    "finding": "results.verdict",
    "layout": "simulation.spec",
    "learned-ratio": "methods.nre",
    "checks.summed-error": "checks.summed_error",
    "trials.column": "estimators.trials.columns",
    "trials.density": "estimators.trials.density",
    "trials.inputs": "estimators.trials.columns",
    "trials.link": "estimators.trials.density",
    "trained.trials": "inference.trained_trials",
    "likelihood.trials": "methods.trial_likelihood",
    "likelihood": "methods.likelihood",
    "likelihood.part": "methods.likelihood",
    "mapping.additive": "estimators.mappings.vectors",
    "mapping.image": "estimators.mappings.structured",
    "mapping.linear": "estimators.mappings.vectors",
    "mapping.mlp": "estimators.mappings.vectors",
    "mapping.module": "estimators.mappings.own",
    "mapping.reduced": "estimators.mappings.structured",
    "mapping.sequence": "estimators.mappings.rows",
    "mapping.series": "estimators.mappings.structured",
    "mapping.set": "estimators.mappings.rows",
    "mapping.structured": "estimators.mappings.structured",
    "mapping.summary": "estimators.mappings.own",
    "mapping.sums-of-squares": "estimators.mappings.vectors",
    "mapping.transformer": "estimators.mappings.transformer",
    "method.carl.calibration": "methods.carl.calibration",
    "method.carl.model": "methods.carl.model",
    "method.flexcode.columns": "methods.flexcode.mappings",
    "method.flexcode.density": "methods.flexcode.density",
    "method.flexcode.link": "methods.flexcode.model",
    "method.flexcode.model": "methods.flexcode.model",
    "method.flexcode.moments": "methods.flexcode.mappings",
    "method.flexcode.series": "methods.flexcode.series",
    "method.jana.mapping": "methods.jana.networks",
    "method.jana.model": "methods.jana.model",
    "method.nqe.density": "methods.nqe.broadening",
    "method.nqe.model": "methods.nqe.broadening",
    "method.pfn.network": "methods.pfn.network",
    "method.pfn.predictor": "methods.pfn.predictor",
    "method.pfn.units": "methods.pfn.prediction",
    "method.regressor": "methods.flexcode.regressors",
    "method.regressor.recipe": "methods.flexcode.recipes",
    "object-summary": "simulation.objects",
    "perceptron": "estimators.perceptron",
    "pool": "results.distributions",
    "posterior": "results.posterior",
    "prior": "priors.prior",
    "prior.blocks": "priors.blocks",
    "prior.categorical": "priors.discrete",
    "prior.cauchy": "priors.families",
    "prior.chi-square": "priors.families",
    "prior.correlations": "priors.lkj",
    "prior.conditional": "priors.conditional",
    "prior.dirichlet": "priors.dirichlet",
    "prior.exponential": "priors.families",
    "prior.fitted": "priors.fitted",
    "prior.gamma": "priors.families",
    "prior.hierarchy": "priors.hierarchy",
    "prior.independent": "priors.independent",
    "prior.integer": "priors.discrete",
    "prior.joint": "priors.joint",
    "prior.laplace": "priors.families",
    "prior.log-laplace": "priors.families",
    "prior.log-normal": "priors.families",
    "prior.log-uniform": "priors.families",
    "prior.normal": "priors.families",
    "prior.ordered": "priors.ordered",
    "prior.parameter-scale-laplace": "priors.families",
    "prior.parameter-scale-normal": "priors.families",
    "prior.parameter-scale-uniform": "priors.families",
    "prior.product": "priors.blocks",
    "prior.rayleigh": "priors.families",
    "prior.scipy": "priors.scipy_priors",
    "prior.scipy-discrete": "priors.scipy_priors",
    "prior.scipy-joint": "priors.scipy_priors",
    "prior.scipy-name": "priors.scipy_priors",
    "prior.uniform": "priors.families",
    "prior.varying": "priors.varying",
    "prior.vector": "priors.vector",
    "region": "methods.tempered_proposal",
    "reweighted": "methods.snpe_b",
    "ridge": "regression",
    "scope": "results.scope",
    "score.crps": "estimators.scores.of_quantiles",
    "score.dawid-sebastiani": "estimators.scores.of_quantiles",
    "score.energy": "estimators.scores.of_draws",
    "score.generalized-kl": "estimators.scores.of_ratios",
    "score.hyvarinen": "estimators.scores.of_density",
    "score.interval": "estimators.scores.of_quantiles",
    "score.kernel": "estimators.scores.of_draws",
    "score.log": "estimators.scores.of_density",
    "score.logistic": "estimators.scores.of_ratios",
    "score.pinball": "estimators.scores.of_quantiles",
    "score.power": "estimators.scores.of_density",
    "score.quadratic": "estimators.scores.of_density",
    "score.spherical": "estimators.scores.of_density",
    "score.sum": "estimators.scores.base",
    "score.variogram": "estimators.scores.of_draws",
    "score.velocity": "estimators.scores.velocity",
    "student-mixture": "mixture",
    "supported-mixture": "methods.mixtures",
    "survival": "methods.success",
    "trained": "inference.trained",
    "trained.design": "inference.design",
    "training-set": "methods.training_set",
    "untapered": "methods.sequential.correction",
    "verdict": "results.verdict",
}
"""The module under `posterity` of each stored name, but for those that `module_of` derives."""

PROBED = {
    "estimator.fitted": ("estimators.probes", "of_fitted"),
    "estimator.inputs": ("estimators.probes", "of_inputs"),
    "method.regressor": ("methods.flexcode.regressors", "probes"),
    "prior": ("priors.comparison", "probes"),
    "trained.design": ("inference.design", "probes"),
}
"""For each class whose answers can rest on a user's code, the function that gives its probes."""

_LAYERS = """
    AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d
    AdaptiveMaxPool3d AdaptivePool AvgPool1d AvgPool2d AvgPool3d BatchNorm Conv Conv1d Conv2d Conv3d
    ConvTranspose ConvTranspose1d ConvTranspose2d ConvTranspose3d Dropout Embedding GRUCell
    GroupNorm Identity LSTMCell Lambda LayerNorm Linear MLP MaxPool1d MaxPool2d MaxPool3d
    MultiheadAttention PReLU Pool RMSNorm RotaryPositionalEmbedding Sequential Shared SpectralNorm
    StateIndex WeightNorm
"""
_ACTIVATIONS = """
    celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log1mexp
    log_sigmoid log_softmax logmeanexp logsumexp mish relu relu6 selu sigmoid silu soft_sign softmax
    softplus sparse_plus sparse_sigmoid squareplus standardize swish tanh
"""
LIBRARIES = {"equinox.nn": _LAYERS.split(), "jax.nn": _ACTIVATIONS.split()}
"""What a file may name in other packages. All of it only computes."""


def module_of(name: str) -> str | None:
    """A method's own names need no entry: "method.snpe-b[.anything]" is in `methods.snpe_b`."""
    if name in HOMES:
        return f"posterity.{HOMES[name]}"
    method = re.fullmatch(r"method\.([a-z][a-z0-9-]*)(\..+)?", name)
    return f"posterity.methods.{method[1].replace('-', '_')}" if method else None
