"""Surrogate likelihoods: an emulator q(x | θ) or a likelihood ratio, in the likelihood's place.

A surrogate is calibrated on held-out pairs, since a posterior for each test case would cost too
much. Its posterior π(θ) · exp ℓ(θ; x) is drawn by the sampler of `exact`.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from posterity import checks
from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.priors import Prior
from posterity.results import Finding, Fit
from posterity.samplers.posterior import sample_posterior
from posterity.samplers.quick import quick_posterior
from posterity.simulation.datasets import Pairs, require_successes

LogLikelihood = Callable[[Floats], Floats]


@dataclass(frozen=True)
class SurrogateSettings:
    """How a surrogate is tested and sampled."""

    held_out_share: float = 0.04
    """Of the pairs, within `held_out`: so few that the fit hardly loses by it."""
    held_out: tuple[int, int] = (250, 500)
    """Successful pairs: a little over the fewest with which calibration can pass, to twice that."""
    most_held_out_share: float = 0.25
    """A small budget goes to the fit first, and the test then says that it lacks power."""
    network_rows: int = 1_500_000
    """The sampler's budget in rows through the network, so that replicates cost it no more time."""
    fewest_evaluations: int = 100_000
    """What the sampler needs to converge, however many replicates there are."""
    least_seconds: float = 5.0
    """The sampler's time if training ran to the deadline. Without draws there is no answer."""


SETTINGS = SurrogateSettings()


class Surrogate(Protocol):
    """A learned log likelihood, up to a term that does not depend on θ."""

    @property
    def prior(self) -> Prior: ...

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of `tested`."""

    def log_likelihood(self, theta: Floats, x: ArrayLike) -> Floats:
        """For each row of θ and one dataset, counting the chance that a simulation fails."""

    def terms(self, x: Floats) -> int:
        """How many rows the network is given for each θ, which sets the sampler's budget."""

    def tested(self, pairs: Pairs, rng: np.random.Generator) -> Self:
        """With the findings of calibration on pairs that it has not seen."""


_Model = TypeVar("_Model", bound=Surrogate)


def at_dataset(model: Any, x: Floats) -> LogLikelihood:
    """A `Surrogate` as a function of θ alone. It may have a `given(x)` that does so quicker."""
    return model.given(x) if hasattr(model, "given") else partial(model.log_likelihood, x=x)


def held_out_count(x: Floats) -> int:
    """How many of the datasets x to keep from training, to calibrate a surrogate on."""
    wanted = np.clip(int(SETTINGS.held_out_share * len(x)), *SETTINGS.held_out)
    success_rate = max(np.mean(~failed_rows(x)), 0.01)
    return int(min(wanted / success_rate, SETTINGS.most_held_out_share * len(x)))


def fit_and_test(fit: Callable[[Pairs], _Model], pairs: Pairs, rng: np.random.Generator) -> _Model:
    """Fit a surrogate to all but the last few pairs, and calibrate it on those."""
    cut = len(pairs) - held_out_count(pairs.x)
    require_successes(pairs.x[:cut])
    return fit(pairs[:cut]).tested(pairs[cut:], rng)


def sample_surrogate(
    prior: Prior,
    log_likelihood: LogLikelihood,
    seed: Seed,
    findings: Sequence[Finding] = (),
    terms: int = 1,
    deadline: float | None = None,
    quick: bool = False,
) -> Fit:
    """The posterior of a surrogate, whose `findings` and `terms` these are.

    With `quick`, a shorter sampler is tried first, which serves a posterior that has one mode.

    No evidence is reported, since the surrogate's error in it is unknown.
    """
    if deadline is not None:
        deadline = max(deadline, time.monotonic() + SETTINGS.least_seconds)
    evaluations = max(SETTINGS.network_rows // terms, SETTINGS.fewest_evaluations)
    rng = generator(seed, "surrogate")
    fit = None
    if quick:
        fit = quick_posterior(prior, log_likelihood, _has_one_mode, rng, evaluations, deadline)
    fit = fit or sample_posterior(
        prior, log_likelihood, rng=rng, evaluations=evaluations, deadline=deadline
    )
    details = {"surrogate_evaluations": fit.details["likelihood_evaluations"]}
    findings = (*findings, *map(_with_own_advice, fit.findings))
    return Fit(fit.distribution, findings=findings, details=details)


def _has_one_mode(u: Floats) -> bool:
    return len(checks.find_modes(u)) == 1


def _with_own_advice(finding: Finding) -> Finding:
    """The sampler's advice is about likelihood evaluations, which are not the user's to set."""
    advice = "The learned likelihood may be rough: raise simulations, or use 'snpe'."
    return dataclasses.replace(finding, advice=advice) if finding.advice else finding
