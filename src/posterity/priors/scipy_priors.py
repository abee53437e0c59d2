"""SciPy's distributions as priors. The named ones are kept by name, so that they save whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # It loads scipy.stats, which is slow to import, on first use.

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.priors.discrete import Integer, Tabulated
from posterity.priors.laws import ScipyLaw, UnivariateLaw
from posterity.priors.marginal import Marginal
from posterity.priors.scales import Scale
from posterity.priors.vector import Vector

_MOST_VALUES = 2**21
"""Of a discrete distribution. Its table ends there, or where float64 does."""
_LEAST_LOG_MASS = -700.0
_MOST_LEFT_OUT = 1e-6


@storable("prior.scipy-name")
@dataclass(frozen=True)
class _Named:
    name: str
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def build(self) -> Any:
        family = getattr(scipy.stats, self.name, None)
        is_other = self.name in ("multivariate_normal", "multivariate_t", "rv_discrete")
        kinds = scipy.stats.rv_continuous, scipy.stats.rv_discrete
        if family is None or not (is_other or isinstance(family, kinds)):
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
    if hasattr(table := family or distribution, "xk"):
        values = table.xk + (distribution.support()[0] - table.xk[0])  # A frozen one may be moved.
        return _Named("rv_discrete", (), {"values": (values, table.pk)})
    return distribution


def _built(source: Any) -> Any:
    return source.build() if isinstance(source, _Named) else source


def _is_discrete(distribution: Any) -> bool:
    # SciPy's newer continuous variables have a `pmf` too, so ask for the class.
    kinds = {kind.__name__ for kind in type(distribution).__mro__}
    return "DiscreteDistribution" in kinds or not hasattr(distribution, "logpdf")


def _checked(distribution: Any) -> Any:
    """A distribution of one parameter, by its name if it has one."""
    if not hasattr(distribution, "support"):
        raise InputError(f"expected a prior from posterity.priors or SciPy, not {distribution!r}")
    try:
        ends = np.asarray(distribution.support())
    except TypeError as error:
        raise InputError("give the SciPy distribution its arguments") from error
    if ends.shape != (2,) or np.isnan(ends).any():
        raise InputError("the SciPy distribution needs one valid number for each argument")
    return _by_name(distribution)


def _shown(source: Any) -> str:
    if not isinstance(source, _Named):
        return f"scipy.stats {source}"
    shown = [*map(str, source.args), *(f"{key}={value}" for key, value in source.kwds.items())]
    return f"scipy.stats.{source.name}({', '.join(shown)})"


def as_marginal(given: Any) -> Marginal:
    """The prior of one parameter, from one of ours or of SciPy's."""
    if isinstance(given, Marginal):
        return given
    if not _is_discrete(given):
        return ScipyMarginal(given)
    if getattr(_checked(given), "name", None) == "randint":
        return Integer(*given.support())
    return ScipyDiscrete(given)


def as_vector(given: Any) -> Vector | None:
    """The elements of a frozen SciPy distribution, if its arguments are arrays."""
    if not hasattr(given, "dist") or not (shape := np.shape(given.support()[0])):
        return None
    frozen = Vector.of(given.dist, shape, given.args, given.kwds)
    return Vector(tuple(map(as_marginal, frozen.marginals)), shape)


class _FromScipy:
    """What a continuous and a discrete SciPy prior do alike."""

    distribution: Any

    @property
    def arguments(self) -> dict[str, float]:
        return {}

    def _check_arguments(self) -> None:
        object.__setattr__(self, "distribution", _checked(self.distribution))

    def __repr__(self) -> str:
        return _shown(self.distribution)


@storable("prior.scipy")
@dataclass(frozen=True, repr=False)
class ScipyMarginal(_FromScipy, Marginal):
    """A continuous SciPy distribution of one parameter."""

    distribution: Any

    def _law(self) -> tuple[UnivariateLaw, Scale]:
        return ScipyLaw(_built(self.distribution)), "lin"


@storable("prior.scipy-discrete")
@dataclass(frozen=True, repr=False)
class ScipyDiscrete(_FromScipy, Tabulated):
    """A discrete SciPy distribution. A table of its masses is far quicker than its own methods."""

    distribution: Any

    @np.errstate(all="ignore")
    def _entries(self) -> tuple[Floats, Floats]:
        source = _built(self.distribution)
        if hasattr(source, "xk"):
            return source.xk.astype(float), np.log(source.pk)
        (low, high), middle = source.support(), float(source.median())
        for power in range(6, _MOST_VALUES.bit_length()):
            first = max(low, middle - 2 ** (power - 1))
            values = np.arange(first, min(high + 1, first + 2**power), dtype=float)
            log_masses = np.nan_to_num(source.logpmf(values), nan=-np.inf, neginf=-np.inf)
            if np.all((values[[0, -1]] == [low, high]) | (log_masses[[0, -1]] < _LEAST_LOG_MASS)):
                break
        if not np.exp(log_masses).sum() > 1 - _MOST_LEFT_OUT:
            raise InputError(
                f"{self} spreads over more than {_MOST_VALUES:,} values; use Integer, or a "
                "continuous prior"
            )
        return values, np.where(log_masses < _LEAST_LOG_MASS, -np.inf, log_masses)


@storable("prior.scipy-joint")
@dataclass(frozen=True)
class ScipyJoint:
    """A multivariate SciPy distribution, behind `sample` and `log_prob`."""

    source: Any

    def __post_init__(self) -> None:
        if _is_discrete(self.source):
            raise UnsupportedError(
                "a joint prior cannot be discrete; give each discrete parameter an entry in a dict"
            )
        if type(self.source).__name__ == "dirichlet_frozen":
            raise UnsupportedError('give a Dirichlet prior as an entry of a dict: {"w": ...}')
        object.__setattr__(self, "source", _by_name(self.source))

    @cached_property
    def _frozen(self) -> Any:
        return _built(self.source)

    def sample(self, n: int, seed: np.random.Generator) -> Floats:
        return np.reshape(self._frozen.rvs(size=n, random_state=seed), (n, -1))

    def log_prob(self, theta: Floats) -> Floats:
        return np.reshape(self._frozen.logpdf(theta), len(theta))
