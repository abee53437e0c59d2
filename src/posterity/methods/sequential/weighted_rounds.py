"""Rounds that draw from the last posterior, and weight their loss back to the prior."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.estimators import Estimator, Fitted, Scored, train
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.learning.survival import Survival
from posterity.methods.sequential.weight_posterior import Divergence, Sampled, WeightPosterior
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.results import Conditioned, Finding, Fit
from posterity.samplers.weights import effective_size, resample
from posterity.simulation.gaps import as_observed

if TYPE_CHECKING:
    from posterity.methods.snpe_b import SnpeB

_LEAST_SURVIVAL = 0.1
"""Thinning keeps this share even where failure seems certain, which bounds the weights."""
_FEWEST_EFFECTIVE = 100
_CANDIDATES = 4
_LATER_RATE = 0.25
"""Of the learning rate. At the full one, a later round's noisy weights lose more than they add."""
_MOST_FREE_WEIGHTS = 200
"""A larger network has its divergence scaled down, or it would rather ignore the data than pay for
its weights. The variances shrink in step, so the pull towards the round before is unchanged."""


@dataclass
class WeightedRounds:
    """One run of `snpe-b`."""

    options: "SnpeB"
    context: Context
    estimator: Estimator
    rng: np.random.Generator
    fitted: Fitted | None = None
    model: WeightPosterior | None = None
    rounds: list[tuple[Floats, Floats, Floats]] = dataclasses.field(default_factory=list)
    """Each round's θ, x and log weights."""

    @property
    def posterior(self) -> Conditioned:
        assert self.fitted is not None
        return Conditioned(self.fitted, self.context.problem.x_observed)

    def add_round(self, size: int) -> None:
        problem = self.context.problem
        theta, log_weights = self._proposals(size)
        groups = pairs.Groups.simulate(self.context.runner, theta)
        pairs.require_survivors(groups.datasets)
        theta, x = groups.theta, as_observed(groups.datasets, problem.x_observed)
        log_weights = np.where(failed_rows(x), -np.inf, log_weights[: len(x)])
        if self.rounds and self.options.bandwidth is not None:
            log_weights += log_kernel(x, problem.x_observed, self.options.bandwidth)
        self.rounds.append((theta, x, log_weights))
        self._train()

    def _proposals(self, size: int) -> tuple[Floats, Floats]:
        """θ from the proposal g, and ln π/g."""
        prior, share = self.context.problem.prior, self.options.prior_share
        if self.fitted is None:
            return prior.sample(size, self.rng), np.zeros(size)
        survival = self._survival()
        kept, log_kept = np.empty((0, prior.dim)), np.empty(0)
        for _ in range(int(3 / _LEAST_SURVIVAL)):
            is_plain = self.rng.random((size, 1)) < share
            theta = np.where(is_plain, *(d.sample(size, self.rng) for d in (prior, self.posterior)))
            log_chance = np.maximum(survival.log_prob(theta), np.log(_LEAST_SURVIVAL))
            passes = -self.rng.exponential(size=size) < log_chance
            kept, log_kept = (
                np.vstack([kept, theta[passes]]),
                np.append(log_kept, log_chance[passes]),
            )
            if len(kept) >= size:
                break
        theta = kept[:size]
        log_ratio = self.posterior.log_prob(theta) - prior.log_prob(theta)
        return theta, -np.logaddexp(np.log(share), np.log1p(-share) + log_ratio) - log_kept[:size]

    def _survival(self) -> Survival:
        prior = self.context.problem.prior
        if not self.options.avoid_failures:
            return Survival(prior)
        theta, x, _ = map(np.concatenate, zip(*self.rounds, strict=True))
        return Survival.fit(prior, theta, ~failed_rows(x), self.rng, self.context.deadline)

    def _train(self) -> None:
        """A posterior over the weights holds the earlier rounds, so it sees only the newest."""
        sd, estimator = self.options.weight_sd, self.estimator
        used = self.rounds if sd is None else self.rounds[-1:]
        theta, x, weights = map(np.concatenate, zip(*map(_counted, used), strict=True))
        fitted, rows, held_out = estimator.prepare(
            theta, x, self.context.problem.prior, self.rng, weights=weights, start=self.fitted
        )
        loss, training = Scored(estimator.score), estimator.training
        if self.fitted is not None:
            training = dataclasses.replace(
                training, learning_rate=_LATER_RATE * training.learning_rate
            )
        options: dict = {"seed": self.rng, "deadline": self.context.deadline}
        if sd is None:
            network, history = train(fitted.network, loss, rows, held_out, training, **options)
        else:
            model = self.model or WeightPosterior.around(fitted.network)
            count = weights.sum() * max(1, model.means.size / _MOST_FREE_WEIGHTS)
            options["penalty"] = Divergence.from_zero(model, sd, count)
            if self.model is not None:
                options["penalty"] = Divergence.from_earlier(model, count)
            training = dataclasses.replace(training, weight_decay=training.weight_decay or 0.0)
            self.model, history = train(model, Sampled(loss), rows, held_out, training, **options)
            network = self.model.mean
        self.fitted = fitted.trained(network, history)

    def fit(self) -> Fit:
        assert self.fitted is not None
        prior, sizes = self.context.problem.prior, [effective_size(each[2]) for each in self.rounds]
        region = TemperedProposal.around(
            prior, self.posterior.sample(3000, self.rng), 0.25, self.rng
        )
        fit = Fit(
            self.posterior,
            findings=(_weights_finding(sizes[-1], len(self.rounds[-1][0])),),
            conditional=Reweighted(self.fitted, region),
            region=region,
            details={"rounds": len(sizes), "effective_sizes": sizes},
        )
        return with_simulations(fit, self.context, self.rounds[-1][1])


def log_kernel(x: Floats, observed: Floats, bandwidth: float) -> Floats:
    """ln κ, a function of x alone: a Gaussian in the mean squared standardised distance."""
    present = ~np.isnan(observed).ravel()
    gaps = np.ma.masked_invalid(x.reshape(len(x), -1)[:, present] - observed.ravel()[present])
    # Deviations from the observation itself, so that a remote one still leaves weight to share.
    units = np.ma.median(np.ma.masked_equal(np.abs(gaps), 0), axis=0) / special.ndtri(0.75)
    squares = np.square(np.ma.minimum(np.abs(gaps) / units, 1e3)).mean(axis=1)
    return -np.ma.filled(squares, 0.0) / (2 * bandwidth**2)


def _counted(simulated: tuple[Floats, Floats, Floats]) -> tuple[Floats, Floats, Floats]:
    """A round with weights that sum to its effective size, which is what it tells a network."""
    theta, x, log_weights = simulated
    weights = np.exp(log_weights - log_weights.max())
    return theta, x, weights * effective_size(log_weights) / weights.sum()


def _weights_finding(effective: float, size: int) -> Finding:
    message = f"The last round's {size:,} simulations count as {effective:,.0f} once weighted."
    values = {"effective_size": effective}
    if effective >= _FEWEST_EFFECTIVE:
        return Finding("weights", "passed", message, values=values)
    return Finding("weights", "doubtful", message, "Raise simulations, or use 'snpe'.", values)


@storable("reweighted")
@dataclass(frozen=True, eq=False)
class Reweighted:
    """q(θ | x) with a region as its prior, so that it can be calibrated near the observation."""

    fitted: Fitted
    region: TemperedProposal

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)
        candidates = self.fitted.sample(x, _CANDIDATES * n, rng)
        tapers = self.region.log_ratio(candidates)
        cases = zip(candidates, tapers, strict=True)
        return np.stack([theta[resample(taper, n, rng)] for theta, taper in cases])

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """Up to a term that depends on x alone."""
        return self.fitted.log_prob(theta, x) + self.region.log_ratio(theta)
