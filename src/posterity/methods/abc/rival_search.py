"""What ABC's summaries lose, as the rival estimators of `checks/rivals.py` find it.

The particles share the observed summaries, so whatever their whole datasets still predict was lost.
Rivals learn from the latest other simulations, which lie around the posterior. Each parameter's
mean and log sd, as they estimate them, are further covariates of the regression adjustment, which
so moves the particles to the posterior given those too. Forecast encompassing then estimates the
error that is left at the observation.

That gives the true means and widths as far as rivals can tell, against which any answer is judged.
Rivals that had much to correct are not sufficient either, so a share of it is taken to remain.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.encompassing import Encompassing
from posterity.checks.estimated_errors import EstimatedErrors
from posterity.checks.features import LogScale
from posterity.checks.information import CHECK, INFORMATION, cleared, estimation_error, nothing_lost
from posterity.checks.ranks import Moments
from posterity.checks.rivals import RIVALS, affordable_pairs, fit_rivals
from posterity.checks.searching import PARAMETER_REACH, SIZES
from posterity.methods.abc.accepted import Accepted
from posterity.methods.abc.rival_covariates import RivalCovariates
from posterity.methods.abc.simulator import SummarySimulator
from posterity.results import Distribution, Finding
from posterity.samplers.weights import resample


@dataclass(frozen=True)
class RivalSearchSettings:
    remaining_shift: float = 0.3
    """Of the rivals' correction: the error that it leaves. On known posteriors, 0.15 to 0.3."""
    remaining_width: float = 0.7
    """Likewise, of how much their log sds vary among datasets with the same summaries."""
    width_noise: float = 2.2
    """Over the root of the particles' effective number: the measured error of a log width."""
    draws: int = 4000


SETTINGS = RivalSearchSettings()


@dataclass(frozen=True, eq=False)
class RivalSearch:
    """Moments are of θ on the `scale`, and errors in true posterior standard deviations."""

    names: tuple[str, ...]
    scale: LogScale
    pairs: int
    """How many the rivals learned from."""
    informed: Accepted | None
    """The particles with the rivals' covariates, if all of their datasets were known."""
    truth: Moments
    least_sd: Floats
    """Not zero for a discrete parameter, whose draws may all be equal."""
    correction: Floats
    """The error that the summaries alone would leave: the observation's, or if more the usual."""
    unlearned: Floats
    """The error of the true means: from so few pairs and particles, and what remains of that."""
    blurs: Floats
    """The standard errors of the true log widths."""

    @classmethod
    def of(
        cls, accepted: Accepted, others: tuple[Floats, Floats], simulator: SummarySimulator
    ) -> "RivalSearch | None":
        """None if too few whole datasets are known. `others` are u and summaries to learn from."""
        prior, observed = simulator.prior, simulator.whole_observed
        rng = simulator.context.rng("rivals")
        rows, x = simulator.restored(accepted.sample.u, accepted.sample.particles.x)
        theta, training = _training_pairs(others, simulator, rng)
        if len(theta) < SIZES.fewest_pairs or not len(rows):
            return None
        known = accepted[rows]
        if known.sample.effective < SIZES.fewest_cases:
            return None
        scale = LogScale.of(theta, PARAMETER_REACH)

        def scaled(u: Floats) -> Floats:
            return scale(prior.from_real(u))

        rivals = fit_rivals(scale(theta), training, scale(theta), simulator.context.problem)
        more = RivalCovariates.of(rivals, known, scaled(known.sample.u), x, observed)
        informed = known.with_covariates(more.columns)
        (plain, _), (moved, kept) = known.adjusted(prior), informed.adjusted(prior)
        before, after = (Moments.of(scaled(s.u)[None], s.weights[None]) for s in (plain, moved))
        cases = resample(moved.log_weights, min(round(moved.effective), SIZES.most_cases), rng)
        constant = after[np.zeros(len(cases), int)]
        errors = Encompassing.of(rivals, scaled(moved.u[cases]), x[kept[cases]], constant)
        shifts, widths, _ = errors.at(observed, after)
        truth = Moments(after.mean + shifts * after.sd, np.fmax(after.sd / widths, errors.least_sd))
        usual = np.sqrt(np.maximum(before.sd**2 - after.sd**2, 0))
        of_fit = estimation_error(int(np.sum(~np.isnan(observed))), len(theta))
        of_mean = len(cases) ** -0.5
        correction = (np.maximum(np.abs(truth.mean - before.mean), usual) / truth.sd)[0]
        remaining = SETTINGS.remaining_shift * correction
        return cls(
            prior.names,
            scale,
            len(theta),
            informed if len(rows) == len(accepted.sample) else None,
            truth,
            errors.least_sd,
            correction,
            np.sqrt(of_fit**2 + of_mean**2 + remaining**2),
            np.hypot(SETTINGS.width_noise * of_mean, SETTINGS.remaining_width * more.variation),
        )

    def finding(self, answer: Distribution, rng: np.random.Generator) -> Finding:
        own = Moments.of(self.scale(answer.sample(SETTINGS.draws, seed=rng))[None])
        shifts = ((self.truth.mean - own.mean) / self.truth.sd)[0]
        widths = (np.maximum(own.sd, self.least_sd) / self.truth.sd)[0]
        spreads = np.hypot(INFORMATION.unseen[0], self.unlearned)
        errors = EstimatedErrors(self.names, shifts, spreads, widths, self.blurs)
        values = {
            "chance": errors.chance,
            "shifts": shifts,
            "widths": widths,
            "seen": self.correction,
            "unlearned": self.unlearned,
            "cleared": cleared(self.names, np.maximum(self.correction, self.unlearned), self.pairs),
        }
        if errors.status == "passed":
            return nothing_lost(self.pairs, values)
        lead = "Rival estimators find that the summaries lose information"
        advice = "Use the method 'auto', or give the problem a summary."
        if errors.status == "doubtful" and self.correction.max() < INFORMATION.noticeable:
            lead = "Rival estimators cannot confirm the posterior"
            advice = "Raise simulations about fourfold, or use the method 'auto'."
        message = f"{lead}. {errors.described()}"
        return Finding(CHECK, errors.status, message, advice, values, basis="cases")


def _training_pairs(
    others: tuple[Floats, Floats], simulator: SummarySimulator, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """θ and whole datasets: the latest, in random order."""
    u, summaries = (each[-RIVALS.most_pairs :] for each in others)
    rows, x = simulator.restored(u, summaries)
    order = rng.permutation(len(x))[: affordable_pairs(x) if len(x) else 0]
    return simulator.prior.from_real(u[rows[order]]), x[order]
