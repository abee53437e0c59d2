"""Rank-normalised R-hat, and the bulk and tail effective sizes (Vehtari et al. 2021).

Each takes (chains, draws) of one parameter, and splits the chains in half. The values are ArviZ's,
whose import would take as long as all the sampling of a small problem.
"""

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.robust import average_ranks


def rank_rhat(chains: Floats) -> float:
    """The worse of the draws' and of their distances from the median. NaN if they are all equal."""
    halves = _halves(chains)
    folded = np.abs(halves - np.median(halves))
    return max(_rhat(_normal_scores(halves)), _rhat(_normal_scores(folded)))


def bulk_size(chains: Floats) -> float:
    return _effective_size(_normal_scores(_halves(chains)))


def tail_size(chains: Floats) -> float:
    """The lesser of those of the 5% and 95% quantiles."""
    ends = np.quantile(chains, [0.05, 0.95])
    return min(_effective_size(_halves(1.0 * (chains <= end))) for end in ends)


def _halves(chains: Floats) -> Floats:
    half = chains.shape[1] // 2
    return np.vstack([chains[:, :half], chains[:, -half:]])


def _normal_scores(chains: Floats) -> Floats:
    ranks = average_ranks(chains.ravel()).reshape(chains.shape)
    return special.ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))


def _variances(chains: Floats) -> tuple[np.float64, np.float64]:
    """Within a chain, and in all."""
    within, n = chains.var(axis=1, ddof=1).mean(), chains.shape[1]
    return within, within * (n - 1) / n + chains.mean(axis=1).var(ddof=1)


def _rhat(chains: Floats) -> float:
    within, total = _variances(chains)
    with np.errstate(all="ignore"):
        return float(np.sqrt(total / within))


def _effective_size(chains: Floats) -> float:
    """Autocorrelations count in pairs, for as long as those are positive (Geyer 1992)."""
    if np.ptp(chains) == 0:
        return chains.size
    (within, total), n = _variances(chains), chains.shape[1]
    spectra = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * n)
    covariances = np.fft.irfft(np.square(np.abs(spectra)).mean(axis=0))[:n] / n
    rho = np.append(1, 1 - (within - covariances[1:]) / total)
    pairs = rho[: (n - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    end = int(np.append(pairs[:-1] <= 0, True).argmax())
    last = rho[2 * end] if pairs[end] >= 0 else max(rho[2 * end], 0)
    time = 2 * np.minimum.accumulate(pairs[:end]).sum() + last - 1
    return float(chains.size / max(time, 1 / np.log10(chains.size)))
