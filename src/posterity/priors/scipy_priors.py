"""SciPy's distributions as priors. The named ones are kept by name, so that they save whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # It loads scipy.stats, which is slow to import, on first use.

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.priors.laws import ScipyLaw, UnivariateLaw
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale


@storable("prior.scipy-name")
@dataclass(frozen=True)
class _Named:
    name: str
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def build(self) -> Any:
        family = getattr(scipy.stats, self.name, None)
        is_joint = self.name in ("multivariate_normal", "multivariate_t")
        if family is None or not (is_joint or isinstance(family, scipy.stats.rv_continuous)):
            raise InputError(f"SciPy has no distribution {self.name!r}")
        return family(*self.args, **self.kwds)


def _by_name(distribution: Any) -> Any:
    family = getattr(distribution, "dist", None)
    name = getattr(family, "name", None) or ""
    if type(getattr(scipy.stats, name, None)) is type(family) and family is not None:
        return _Named(name, distribution.args, distribution.kwds)
    match type(distribution).__name__:
        case "multivariate_normal_frozen":
            return _Named("multivariate_normal", (distribution.mean, distribution.cov), {})
        case "multivariate_t_frozen":
            shape = (distribution.loc, distribution.shape, distribution.df)
            return _Named("multivariate_t", shape, {})
    return distribution


def _built(source: Any) -> Any:
    return source.build() if isinstance(source, _Named) else source


def _refuse_discrete(distribution: Any) -> None:
    # SciPy's newer continuous variables have a `pmf` too, so ask for the class.
    kinds = {kind.__name__ for kind in type(distribution).__mro__}
    if "DiscreteDistribution" in kinds or not hasattr(distribution, "logpdf"):
        raise UnsupportedError("discrete parameters are not supported")


@storable("prior.scipy")
@dataclass(frozen=True, repr=False)
class ScipyMarginal(Marginal):
    """A continuous SciPy distribution of one parameter."""

    distribution: Any

    @property
    def arguments(self) -> dict[str, float]:
        return {}

    def _check_arguments(self) -> None:
        if not hasattr(self.distribution, "support"):
            raise InputError(
                f"expected a prior from posterity.priors or SciPy, not {self.distribution!r}"
            )
        _refuse_discrete(self.distribution)
        try:
            ends = np.asarray(self.distribution.support())
        except TypeError as error:
            raise InputError("give the SciPy distribution its arguments") from error
        if ends.shape != (2,) or np.isnan(ends).any():
            raise InputError("the SciPy distribution needs one valid number for each argument")
        object.__setattr__(self, "distribution", _by_name(self.distribution))

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return ScipyLaw(_built(self.distribution)), "lin"

    def __repr__(self) -> str:
        source = self.distribution
        if not isinstance(source, _Named):
            return f"scipy.stats {source}"
        shown = [*map(str, source.args), *(f"{key}={value}" for key, value in source.kwds.items())]
        return f"scipy.stats.{source.name}({', '.join(shown)})"


@storable("prior.scipy-joint")
@dataclass(frozen=True)
class ScipyJoint:
    """A multivariate SciPy distribution, behind `sample` and `log_prob`."""

    source: Any

    def __post_init__(self) -> None:
        _refuse_discrete(self.source)
        if type(self.source).__name__ == "dirichlet_frozen":
            raise UnsupportedError(
                "a Dirichlet prior has no density over all of its parameters; "
                "give a joint prior over all but the last"
            )
        object.__setattr__(self, "source", _by_name(self.source))

    @cached_property
    def _frozen(self) -> Any:
        return _built(self.source)

    def sample(self, n: int, seed: np.random.Generator) -> Floats:
        return np.reshape(self._frozen.rvs(size=n, random_state=seed), (n, -1))

    def log_prob(self, theta: Floats) -> Floats:
        return np.reshape(self._frozen.logpdf(theta), len(theta))
