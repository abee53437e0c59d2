"""A posterior in ArviZ's layout."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, Seed, generator
from posterity.results.distributions import SUPERCHAINS, Distribution, Pool
from posterity.text import printable

if TYPE_CHECKING:
    import xarray as xr


def chains_of(source: Distribution, n: int, seed: Seed) -> tuple[Floats, NDArray[np.intp] | None]:
    """(chains, draws, d), and for a sampler's draws the short chain that each came from."""
    if not isinstance(source, Pool) or source.chain is None:
        return source.sample(n, seed=seed)[None], None
    theta, own = source.in_order(n, seed)
    count = math.gcd(n, SUPERCHAINS) if n >= SUPERCHAINS**2 else 1
    return theta.reshape(count, n // count, -1), own.reshape(count, -1)


def inference_data(posterior: Any, n: int, seed: Seed, simulations: int | None) -> "xr.DataTree":
    """`Posterior.to_arviz`."""
    from arviz_base import from_dict

    def named(theta: Floats) -> dict[str, Floats]:
        return dict(zip(_netcdf_names(posterior.names), np.moveaxis(theta, -1, 0), strict=True))

    theta, own = chains_of(posterior.chains or posterior.distribution, n, seed)
    groups: dict[str, dict[str, Any]] = {"posterior": named(theta)}
    if own is not None:
        groups["sample_stats"] = {"sampler_chain": own}
    if posterior.prior is not None:
        groups["prior"] = named(posterior.prior.sample(n, generator(seed, "prior"))[None])
    if posterior.observed is not None:
        groups["observed_data"] = {"x": posterior.observed}
    tree = from_dict(groups, sample_dims=["chain", "draw"])
    tree["posterior"].attrs.update(
        inference_library="posterity", method=posterior.method, verdict=posterior.verdict.status
    )
    return tree


def _netcdf_names(names: tuple[str, ...]) -> list[str]:
    """NetCDF reads a slash or a lone dot as a group, and ArviZ keeps two names for its axes."""
    result: list[str] = []
    for name in names:
        safe = printable(name).replace("/", "∕")
        while safe in ("chain", "draw", ".", "..", *result) or (safe != name and safe in names):
            safe += "_"
        result.append(safe)
    return result
