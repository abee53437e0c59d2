"""How q(θ | x) is represented."""

from posterity.estimators.densities.autoregressive import Autoregressive
from posterity.estimators.densities.base import Density, Sizes
from posterity.estimators.densities.chain import Chain
from posterity.estimators.densities.factors import Factor
from posterity.estimators.densities.flow_matching import FlowMatching
from posterity.estimators.densities.generator import Generator
from posterity.estimators.densities.mixture import Gaussian, Mixture
from posterity.estimators.densities.quantile import Quantile
from posterity.estimators.densities.ratio import Ratio
from posterity.estimators.densities.riemann import Riemann
from posterity.estimators.densities.series import Series
from posterity.estimators.densities.spline import Spline
from posterity.estimators.densities.transport import Transport

__all__ = [
    "Autoregressive",
    "Chain",
    "Density",
    "Factor",
    "FlowMatching",
    "Gaussian",
    "Generator",
    "Mixture",
    "Quantile",
    "Ratio",
    "Riemann",
    "Series",
    "Sizes",
    "Spline",
    "Transport",
]
