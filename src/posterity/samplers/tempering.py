"""The posterior of a plain likelihood: find it by tempering, finish by importance sampling.

Importance weights cannot see a mode that was never found. So searches from the prior are repeated,
ever more thoroughly, until the latest two agree with the pool of all that any search has found.
"""

from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.samplers.agreement import EVIDENCE_TOLERANCE, Run, agreement
from posterity.samplers.answer import ADVICE, POOL, Answer
from posterity.samplers.bridge import Sample, bridge, distinct_draws
from posterity.samplers.proposals import learn_proposal
from posterity.samplers.search import CLIMB_ITERATIONS, Search, pooled, weighty
from posterity.samplers.smc import Stage
from posterity.samplers.target import Exhausted, RealPrior, Source, Target
from posterity.samplers.weights import pareto_k

_MOST_SEARCHES = 24
_SEARCHES_IF_HARD = 4
"""Where no proposal fits the posterior, two searches are too likely to share a blind spot."""
_FINISHING_SHARE = 0.25


def temper_from_prior(target: Target, rng: np.random.Generator) -> Answer:
    return _Sampler(target, rng).run()


@dataclass
class _Sampler:
    target: Target
    rng: np.random.Generator
    searches: list[Sample] = field(default_factory=list)

    def run(self) -> Answer:
        limit = self.target.limit
        particles = int(min(np.clip(100 * self.target.prior.dim, 1000, 3000), max(limit / 150, 25)))
        self.pool_size = int(min(POOL, limit / 10))
        climbs = min(24, limit / 8 / (CLIMB_ITERATIONS * (2 * self.target.prior.dim + 1)))
        final = None
        for index in range(_MOST_SEARCHES):
            effort = 2 ** (index // 2 / 2)
            self.sweeps = int(12 * effort)
            search = Search(
                self.target, self.rng, int(particles * effort), self.sweeps, int(climbs * effort**2)
            )
            try:
                with self.target.within(1 - _FINISHING_SHARE):
                    found = search.run()
            except Exhausted:
                break
            if self.target.refusals and len(self.searches) > 1 and not self._is_new(found):
                break  # A search that was cut short says nothing against the finished ones.
            self.searches.append(found)
            final = self._finish() if self._searches_agree() else None
            if final and self._agreement(final).status == "passed":
                break
        if not self.searches:
            return self._unfinished(search.reached)
        return self._answer(final or self._finish())

    def _run_of(self, sample: Sample) -> Run:
        kept = sample.log_weights > -np.inf
        u, log_weights = sample.particles.u[kept], sample.log_weights[kept]
        return Run(u, log_weights, None, sample.log_evidence, sample.error)

    def _agreement(self, *others: Sample) -> Finding:
        latest = self.searches[-2:] if len(self.searches) > 1 else []
        runs = [self._run_of(sample) for sample in (*latest, *others)]
        return agreement(runs, self.target.prior.names, ADVICE)

    def _searches_agree(self) -> bool:
        best = max(sample.log_evidence for sample in self.searches)
        found_most = self.searches[-1].log_evidence > best - 2 * EVIDENCE_TOLERANCE
        return found_most and self._searched_enough() and self._agreement().status == "passed"

    def _is_new(self, sample: Sample) -> bool:
        best = weighty(self.searches)[0].log_evidence
        return sample.log_evidence > best + EVIDENCE_TOLERANCE

    def _searched_enough(self) -> bool:
        is_hard = any(sample.temperatures > 1 for sample in self.searches)
        return not is_hard or len(self.searches) >= _SEARCHES_IF_HARD

    def _finish(self) -> Sample:
        """Fresh draws from a proposal that covers what every search found."""
        sample, proposal = weighty(self.searches)[0], pooled(self.searches)
        try:
            sample = bridge(proposal, self.target, self.pool_size // 2, self.sweeps, self.rng)
            refitted = learn_proposal(sample.particles.u, sample.log_weights, self.rng, 32)
            return bridge(refitted, self.target, self.pool_size, self.sweeps, self.rng)
        except Exhausted:
            return sample

    def _answer(self, sample: Sample) -> Answer:
        prior, log_likelihood = self.target.prior, self.target.log_likelihood
        u = distinct_draws(sample, self.target, self.pool_size, self.rng)
        findings = [self._agreement(sample), _weights_finding(sample)]
        if findings[0].status == "passed" and not self._searched_enough():
            message = (
                f"The posterior is hard to explore, and only {len(self.searches)} searches fitted "
                "within the limit. They agree, but may have missed the same mode."
            )
            findings[0] = Finding("agreement", "doubtful", message, ADVICE, findings[0].values)
        error = sample.error
        if sample.temperatures > 1 or findings[0].status != "passed":
            # The formula assumes perfect mixing; the scatter between runs does not.
            evidences = [each.log_evidence for each in (*self.searches[-2:], sample)]
            error = max(error, float(np.std(evidences, ddof=1)))

        def draw_more(n: int, rng: np.random.Generator) -> Floats:
            target, batches = Target(prior, log_likelihood), []
            for _ in range(20 + 10 * n // POOL):
                fresh = bridge(sample.proposal, target, POOL, self.sweeps, rng)
                batches.append(distinct_draws(fresh, target, POOL, rng))
                if sum(map(len, batches)) >= n:
                    break
            return np.concatenate(batches)[:n]

        is_sound = findings[1].status == "passed" and len(u) > self.pool_size / 2
        details = {
            "search_log_evidences": [each.log_evidence for each in self.searches],
            "temperatures_from_proposal": sample.temperatures,
        }
        more = draw_more if is_sound else None
        return Answer(u, more, sample.proposal, sample.log_evidence, error, (*findings,), details)

    def _unfinished(self, stage: Stage | None) -> Answer:
        """Whatever the first search had reached, so that the user sees where it was going."""
        prior = self.target.prior
        reached: Source = RealPrior(prior)
        if stage is not None:
            reached = learn_proposal(stage.particles.u, stage.log_weights, self.rng, 8)
        message = (
            f"The search stopped after {self.target.spent:,} likelihoods, before it reached the "
            "posterior. The draws only show where it was."
        )
        finding = Finding("agreement", "failed", message, ADVICE)
        return Answer(np.empty((0, prior.dim)), None, reached, None, None, (finding,), {})


def _weights_finding(sample: Sample) -> Finding:
    k = pareto_k(sample.log_weights)
    values = {
        "effective_size": sample.effective,
        "efficiency": sample.effective / len(sample.log_weights),
        "pareto_k": k,
    }
    facts = f"{sample.effective:,.0f} effective draws, Pareto k {k:.2f}"
    if sample.effective < 200 or not sample.has_sound_weights:
        status = "failed" if sample.effective < 50 else "doubtful"
        message = f"A few draws carry most of the importance weight ({facts})."
        return Finding("weights", status, message, ADVICE, values)  # type: ignore[arg-type]
    return Finding("weights", "passed", f"The importance weights are sound ({facts}).", "", values)
