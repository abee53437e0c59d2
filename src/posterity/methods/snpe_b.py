"""SNPE-B: rounds that draw from the last posterior, with a loss weighted back to the prior."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_count, failed_rows, generator
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, Scored, Training, train
from posterity.estimators.densities import Mixture
from posterity.estimators.mappings import MLP, Sequence
from posterity.methods.base import Context, Method
from posterity.methods.learning import pairs
from posterity.methods.learning.survival import Survival
from posterity.methods.options import check_choice
from posterity.methods.sequential.regions import Region
from posterity.methods.sequential.weight_posterior import Divergence, Sampled, WeightPosterior
from posterity.results import Conditioned, Finding, Fit
from posterity.samplers.weights import effective_size, resample
from posterity.simulation.gaps import as_observed

_LEAST_SURVIVAL = 0.1
"""Thinning keeps this share even where failure seems certain, which bounds the weights."""
_FEWEST_EFFECTIVE = 100
_CANDIDATES = 4
_MOST_FREE_WEIGHTS = 200
"""A larger network has its divergence scaled down, or it would rather ignore the data than pay for
its weights. The variances shrink in step, so the pull towards the round before is unchanged."""


@storable("method.snpe-b")
@dataclass(frozen=True)
class SnpeB(Method):
    """Sequential neural posterior estimation with importance weights (Lueckmann et al. 2017).

    The weights' variance grows quickly with the number of parameters, and the first round fixes
    the scaling. So it suits a few parameters whose posterior is not far narrower than the prior.

    Args:
        estimator: In place of a small mixture density network.
        rounds: How many rounds share the simulations equally.
        prior_share: The part of each later round that is drawn from the prior.
        bandwidth: Of the Gaussian calibration kernel, in robust standard deviations of the round's
            data; None for no kernel.
        weight_sd: Of the first prior over the network's weights; each later round's prior is the
            posterior of the round before. None trains plain weights on all rounds together.
        avoid_failures: Whether a classifier thins out proposals that are likely to fail.
        recurrent: Whether a gated recurrent unit summarises the data, as a series in their first
            axis.
    """

    estimator: Estimator | None = None
    rounds: int = 3
    prior_share: float = 0.2
    bandwidth: float | None = 2.0
    weight_sd: float | None = 1.0
    avoid_failures: bool = True
    recurrent: bool = False

    name = "snpe-b"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)
        object.__setattr__(self, "rounds", as_count(self.rounds, "rounds"))
        check_choice(self, "avoid_failures", True, False)
        check_choice(self, "recurrent", True, False)
        limits = {"prior_share": 1.0, "bandwidth": math.inf, "weight_sd": math.inf}
        for option, limit in limits.items():
            value = getattr(self, option)
            is_off = value is None and option != "prior_share"
            if not is_off and not (isinstance(value, int | float) and 0 < value < limit):
                raise InputError(f"{option} must be above 0 and below {limit}, not {value!r}")
        if self.recurrent and self.estimator is not None:
            raise InputError(
                "recurrent is for the default estimator; give yours a Sequence mapping"
            )

    def run(self, context: Context) -> Fit:
        size = pairs.affordable_datasets(context) // self.rounds
        if size < pairs.FEWEST_PAIRS:
            raise InputError(f"rounds is {self.rounds}, which leaves a round {size} simulations")
        run = _Run(self, context, self._estimator(context), context.rng("snpe-b"))
        for _ in range(self.rounds):
            run.add_round(size)
            if context.out_of_time:
                break
        return run.fit()

    def _estimator(self, context: Context) -> Estimator:
        if self.recurrent and context.problem.replicates:
            raise InputError("recurrent is for a series, and replicates have no order")
        mapping = Sequence(recurrent=True, window=1) if self.recurrent else MLP(32, depth=2)
        training = Training(max_steps=4000)
        return pairs.posterior_estimator(
            context, self.estimator, density=Mixture(), mapping=mapping, training=training
        )


@dataclass
class _Run:
    options: SnpeB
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
        sizes = (
            np.full(size, pairs.simulations_per_dataset(problem)) if problem.replicates else None
        )
        x = pairs.simulate_in_time(self.context.runner, theta, sizes)
        pairs.require_survivors(x)
        theta, x = theta[: len(x)], as_observed(x, problem.x_observed)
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
        region = Region.around(prior, self.posterior.sample(3000, self.rng), 0.25, self.rng)
        return Fit(
            self.posterior,
            findings=(_weights_finding(sizes[-1], len(self.rounds[-1][0])),),
            conditional=_UnderRegion(self.fitted, region),
            region=region,
            simulated=pairs.for_checks(self.rounds[-1][1]),
            details={"rounds": len(sizes), "effective_sizes": sizes},
        )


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


@dataclass(frozen=True, eq=False)
class _UnderRegion:
    """q(θ | x) with a region as its prior, so that it can be calibrated near the observation."""

    fitted: Fitted
    region: Region

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)
        candidates = self.fitted.sample(x, _CANDIDATES * n, rng)
        tapers = self.region.log_taper(candidates)
        cases = zip(candidates, tapers, strict=True)
        return np.stack([theta[resample(taper, n, rng)] for theta, taper in cases])

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """Up to a term that depends on x alone."""
        return self.fitted.log_prob(theta, x) + self.region.log_taper(theta)
