"""SNPE-B (Lueckmann et al. 2017): rounds that draw from the last posterior, with a weighted loss.

With θ from the proposal g, and a calibration kernel K around the observation, training minimises

    −Σ K(xᵢ) π(θᵢ) / g(θᵢ) · ln q(θᵢ | xᵢ),

so q is the posterior under the prior π itself.
"""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_count, failed_rows, generator
from posterity.distance import Distance, log_kernel
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, Scored, Training, train
from posterity.estimators.densities import Mixture
from posterity.estimators.mappings import MLP, Sequence
from posterity.methods.base import Context, Method
from posterity.methods.networks import posterior_estimator
from posterity.methods.options import check_choice, check_estimator, check_positive
from posterity.methods.sequential import mode_weights, search
from posterity.methods.sequential.rounds import Batch, RoundProposal, Rounds
from posterity.methods.sequential.variational import Divergence, SampledLoss, WeightPosterior
from posterity.methods.success import SuccessClassifier
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.methods.training_set import with_training_checks
from posterity.rejection import accepted_batches
from posterity.results import Conditioned, Finding, Fit
from posterity.samplers.proposals import Blend
from posterity.samplers.weights import effective_size, normalised, resample
from posterity.simulation.datasets import FEWEST_PAIRS, Datasets, Pairs, require_successes


@dataclass(frozen=True)
class SnpeBSettings:
    width: int = 32
    steps: int = 4000
    """The default network is small, as in the paper, since every weight has a posterior."""
    least_chance: float = 0.1
    """Thinning keeps this share even where failure seems certain, which bounds the weights."""
    later_rate: float = 0.25
    """Of the learning rate. At the full one, a later round's noisy weights do more harm."""
    most_free_weights: int = 200
    """A larger network has its divergence scaled down, or it would ignore the data to keep that
    small. The variances shrink in step, so the pull towards the round before is unchanged."""
    fewest_effective: int = 100
    """The weighted simulations that the last round must count as, to pass."""
    test_power: float = 0.25
    """The β of the tempered posterior from which test cases are drawn."""
    candidates: int = 4
    """For each draw that is resampled for a test case."""


SETTINGS = SnpeBSettings()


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
        check_estimator(self)
        object.__setattr__(self, "rounds", as_count(self.rounds, "rounds"))
        check_choice(self, "avoid_failures", True, False)
        check_choice(self, "recurrent", True, False)
        check_positive(self, "prior_share", below=1)
        for option in ("bandwidth", "weight_sd"):
            if getattr(self, option) is not None:
                check_positive(self, option)
        if self.recurrent and self.estimator is not None:
            raise InputError(
                "recurrent is for the default estimator; give yours a Sequence mapping"
            )

    def run(self, context: Context) -> Fit:
        datasets, rng = Datasets(context.runner), context.rng("snpe-b")
        datasets.require()
        if (size := datasets.affordable() // self.rounds) < FEWEST_PAIRS:
            raise InputError(f"rounds is {self.rounds}, which leaves a round {size} simulations")
        learner = WeightedLearner(self, context, self._estimator(context), rng)
        prior: RoundProposal = TemperedProposal(context.problem.prior)
        Rounds(context, datasets, rng).run(prior, learner.learn, size, self.rounds)
        return learner.fit()

    def _estimator(self, context: Context) -> Estimator:
        if self.recurrent and context.problem.replicates:
            raise InputError("recurrent is for a series, and replicates have no order")
        small = MLP(SETTINGS.width, depth=2)
        mapping = Sequence(recurrent=True, window=1) if self.recurrent else small
        training = Training(max_steps=SETTINGS.steps)
        return posterior_estimator(
            context, self.estimator, density=Mixture(), mapping=mapping, training=training
        )


@dataclass(frozen=True, eq=False)
class ThinnedProposal:
    """A defensive mixture of prior and posterior, thinned by the chance of success."""

    mixture: Blend
    success: SuccessClassifier

    is_prior = False

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)

        def kept(size: int) -> Floats:
            theta = self.mixture.sample(size, rng)
            return theta[-rng.exponential(size=size) < self._log_kept(theta)]

        return np.concatenate([*accepted_batches(kept, n)])[:n]

    def log_prob(self, theta: ArrayLike) -> Floats:
        """Up to a constant."""
        theta = np.asarray(theta, dtype=np.float64)
        return self.mixture.log_prob(theta) + self._log_kept(theta)

    def _log_kept(self, theta: Floats) -> Floats:
        return np.maximum(self.success.log_prob(theta), np.log(SETTINGS.least_chance))


@dataclass(eq=False)
class WeightedLearner:
    """The network of one run, and each round's pairs with their weights.

    A round's weights sum to their effective size, which is what it can tell a network.
    """

    options: SnpeB
    context: Context
    estimator: Estimator
    rng: np.random.Generator
    fitted: Fitted | None = None
    model: WeightPosterior | None = None
    rounds: list[tuple[Pairs, Floats]] = field(default_factory=list)

    @property
    def posterior(self) -> Conditioned:
        assert self.fitted is not None
        return Conditioned(self.fitted, self.context.problem.x_observed)

    def learn(self, batch: Batch[RoundProposal]) -> RoundProposal:
        """Train on a round, and give the next one's proposal."""
        problem, pairs, bandwidth = self.context.problem, batch.pairs, self.options.bandwidth
        require_successes(pairs.x)
        log_weights = np.where(failed_rows(pairs.x), -np.inf, 0.0)
        if not batch.proposal.is_prior:
            log_weights += problem.prior.log_prob(pairs.theta) - batch.proposal.log_prob(
                pairs.theta
            )
            if bandwidth is not None:
                log_weights += log_calibration_kernel(pairs.x, problem.x_observed, bandwidth)
        self.rounds.append((pairs, normalised(log_weights) * effective_size(log_weights)))
        self._train()
        return batch.proposal if len(self.rounds) == self.options.rounds else self._proposal()

    def fit(self) -> Fit:
        assert self.fitted is not None
        context, (last, _) = self.context, self.rounds[-1]
        sizes = [float(weights.sum()) for _, weights in self.rounds]
        draws = self.posterior.sample(search.SETTINGS.draws, self.rng)
        tested = TemperedProposal.around(
            context.problem.prior, draws, SETTINGS.test_power, self.rng
        )
        fit = Fit(
            self.posterior,
            findings=(_weights_finding(sizes[-1], len(last)),),
            conditional=Reweighted(self.fitted, tested),
            region=tested,
            details={"rounds": len(sizes), "effective_sizes": sizes},
        )
        pairs, weights = self._joined(self.rounds)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights)
        flat = TemperedProposal(context.problem.prior).log_ratio
        fit = mode_weights.of_posterior(fit, self.fitted, pairs, context, flat, log_weights)
        return with_training_checks(fit, last.x, context)

    def _joined(self, rounds: list[tuple[Pairs, Floats]]) -> tuple[Pairs, Floats]:
        parts, weights = zip(*rounds, strict=True)
        return Datasets(self.context.runner).joined(parts), np.concatenate(weights)

    def _proposal(self) -> ThinnedProposal:
        prior, share = self.context.problem.prior, self.options.prior_share
        success = SuccessClassifier(prior)
        if self.options.avoid_failures:
            pairs, _ = self._joined(self.rounds)
            success = SuccessClassifier.fit(
                pairs.theta, ~failed_rows(pairs.x), self.context, self.rng
            )
        return ThinnedProposal(
            Blend((prior, self.posterior), np.array([share, 1 - share])), success
        )

    def _train(self) -> None:
        """A posterior over the weights holds the earlier rounds, so it sees only the newest."""
        sd, estimator, prior = self.options.weight_sd, self.estimator, self.context.problem.prior
        pairs, weights = self._joined(self.rounds if sd is None else self.rounds[-1:])
        fitted, rows, held_out = estimator.prepare(
            pairs.theta, pairs.x, prior, self.rng, weights=weights, start=self.fitted
        )
        loss, training = Scored(estimator.score), estimator.training
        if self.fitted is not None:
            rate = SETTINGS.later_rate * training.learning_rate
            training = dataclasses.replace(training, learning_rate=rate)
        options: dict = {"seed": self.rng, "deadline": self.context.deadline}
        if sd is None:
            network, history = train(fitted.network, loss, rows, held_out, training, **options)
        else:
            model = self.model or WeightPosterior.around(fitted.network)
            count = weights.sum() * max(1, model.means.size / SETTINGS.most_free_weights)
            options["penalty"] = Divergence.from_zero(model, sd, count)
            if self.model is not None:
                options["penalty"] = Divergence.from_earlier(model, count)
            training = dataclasses.replace(training, weight_decay=training.weight_decay or 0.0)
            self.model, history = train(
                model, SampledLoss(loss), rows, held_out, training, **options
            )
            network = self.model.mean
        self.fitted = fitted.trained(network, history)


def log_calibration_kernel(x: Floats, observed: Floats, bandwidth: float) -> Floats:
    """ln K: a Gaussian in the root mean square of the residuals, in robust standard deviations.

    Those are deviations from the observation, so that a remote one still leaves weight to share.
    """
    distance = Distance.fit(x, observed, quantile=0.5)
    scaled = special.ndtri(0.75) * distance(x) / np.sqrt(len(distance.scale))
    return log_kernel("gaussian", scaled / bandwidth)


def _weights_finding(effective: float, size: int) -> Finding:
    message = f"The last round's {size:,} simulations count as {effective:,.0f} once weighted."
    values = {"effective_size": effective}
    if effective >= SETTINGS.fewest_effective:
        return Finding("weights", "passed", message, values=values)
    return Finding("weights", "doubtful", message, "Raise simulations, or use 'snpe'.", values)


@storable("reweighted")
@dataclass(frozen=True, eq=False)
class Reweighted:
    """q(θ | x) with a proposal as its prior, so that it can be calibrated near the observation."""

    fitted: Fitted
    proposal: TemperedProposal

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)
        candidates = self.fitted.sample(x, SETTINGS.candidates * n, rng)
        cases = zip(candidates, self.proposal.log_ratio(candidates), strict=True)
        return np.stack([theta[resample(log_weights, n, rng)] for theta, log_weights in cases])

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """Up to a term that depends on x alone."""
        return self.fitted.log_prob(theta, x) + self.proposal.log_ratio(theta)
