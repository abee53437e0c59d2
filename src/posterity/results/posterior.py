"""The answer to an inference."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from posterity import archive
from posterity.arrays import Floats, Seed, as_count, as_parameters, generator
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.results.distributions import SUPERCHAINS, Conditioned, Distribution, Pool
from posterity.results.scope import Scope
from posterity.results.verdict import Verdict
from posterity.text import printable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

DRAWS = 4000
"""How many draws stand behind summaries and result files."""
STATISTICS = ("mean", "sd", "2.5%", "25%", "median", "75%", "97.5%")
_UNSTATED = Scope("dataset")


@archive.storable("posterior")
@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A distribution over named parameters, on the linear scale, with a verdict on it."""

    distribution: Distribution
    names: tuple[str, ...]
    prior: Prior | None = None
    observed: Floats | None = None
    verdict: Verdict = field(default_factory=Verdict)
    method: str = "estimator"
    log_evidence: float | None = None
    """ln p(observed), from the methods that estimate it."""
    log_evidence_error: float | None = None
    """The standard error of `log_evidence`."""
    run: dict[str, Any] = field(default_factory=dict)
    """The seed, counts, timings and the method's own details."""
    simulate: Callable[[Floats, Seed], Floats] | None = field(
        default=None, metadata=archive.TRANSIENT
    )
    scope: Scope = _UNSTATED
    """Where it claims to hold, and so where `posterity.check` tests it.

    Unless stated, that is the whole prior for an estimator at one dataset, and else this dataset.
    """
    chains: Pool | None = None
    """The states of the Markov chains to which `distribution` was fitted, repeats and all."""

    def __post_init__(self) -> None:
        if self.scope is _UNSTATED:
            is_amortised = isinstance(self.distribution, Conditioned)
            scope = Scope("prior") if is_amortised else Scope("dataset", self.verdict.findings)
            object.__setattr__(self, "scope", scope)

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """(n, d) draws, equally weighted and without repeats."""
        return self.distribution.sample(as_count(n, "n"), seed=seed)

    def log_prob(self, theta: ArrayLike) -> Floats:
        """The normalised log density of θ, in the user's units."""
        theta = as_parameters(theta, self.names)
        rows = theta.reshape(-1, len(self.names))
        return self.distribution.log_prob(rows).reshape(theta.shape[:-1])

    def predictive(self, n: int, seed: Seed = 0) -> Floats:
        """`n` datasets, each simulated from a posterior draw."""
        if self.simulate is None:
            raise InputError(
                "this posterior has no simulator at hand; use problem.simulate(posterior.sample(n))"
            )
        rng = generator(seed, "predictive")
        return self.simulate(self.sample(n, rng), rng)

    def summary(self, n: int = DRAWS, seed: Seed = 0) -> "pd.DataFrame":
        """A row for each parameter: mean, standard deviation and quantiles of `n` draws."""
        import pandas as pd

        index = pd.Index(self.names, name="parameter")
        return pd.DataFrame(statistics(self.sample(n, seed)), index, STATISTICS)

    def to_arviz(self, n: int = DRAWS, seed: Seed = 0) -> "xr.DataTree":
        """`n` draws, with prior draws and the data, in ArviZ's layout.

        A sampler's many short chains keep their order, and are laid end to end in four long ones,
        so that ArviZ's R-hat and effective sizes hold. `sample_stats.sampler_chain` tells them
        apart. Independent draws form one chain.
        """
        from arviz_base import from_dict

        def chain(theta: Floats, count: int = 1) -> dict[str, Floats]:
            columns = theta.T.reshape(len(self.names), count, -1)
            return dict(zip(_netcdf_names(self.names), columns, strict=True))

        groups: dict[str, dict[str, Any]]
        pool, n = self.chains or self.distribution, as_count(n, "n")
        if isinstance(pool, Pool) and pool.chain is not None:
            (theta, own), count = (
                pool.in_order(n, seed),
                math.gcd(n, SUPERCHAINS) if n >= SUPERCHAINS**2 else 1,
            )
            stats = {"sampler_chain": own.reshape(count, -1)}
            groups = {"posterior": chain(theta, count), "sample_stats": stats}
        else:
            groups = {"posterior": chain(self.sample(n, seed))}
        if self.prior is not None:
            groups["prior"] = chain(self.prior.sample(n, generator(seed, "prior")))
        if self.observed is not None:
            groups["observed_data"] = {"x": self.observed}
        tree = from_dict(groups, sample_dims=["chain", "draw"])
        tree["posterior"].attrs.update(
            inference_library="posterity", method=self.method, verdict=self.verdict.status
        )
        return tree

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_posterior`."""
        archive.save(path, "posterior", self)

    def __repr__(self) -> str:
        return f"<Posterior of {', '.join(self.names)} by {self.method}: {self.verdict.status}>"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4g}".format)
        return f"<p>Posterior by {escape(self.method)}</p>{self.verdict._repr_html_()}{table}"


def statistics(theta: Floats) -> Floats:
    """A row of `STATISTICS` for each parameter."""
    quantiles = np.quantile(theta, [0.025, 0.25, 0.5, 0.75, 0.975], axis=0)
    return np.vstack([theta.mean(axis=0), theta.std(axis=0, ddof=1), quantiles]).T


def _netcdf_names(names: tuple[str, ...]) -> list[str]:
    """NetCDF reads a slash or a lone dot as a group, and ArviZ keeps two names for its axes."""
    result: list[str] = []
    for name in names:
        safe = printable(name).replace("/", "∕")
        while safe in ("chain", "draw", ".", "..", *result) or (safe != name and safe in names):
            safe += "_"
        result.append(safe)
    return result
