"""What a method returns, and `checks.judge` tests."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from posterity.arrays import Floats
from posterity.results.distributions import Conditional, Conditioned, Distribution, Pool
from posterity.results.scope import Scope
from posterity.results.verdict import Finding


@dataclass(frozen=True, eq=False)
class Learning:
    """What a search for lost information can use of a fit that learned from simulations."""

    pairs: tuple[Floats, Floats] | None = None
    """The (θ, x) that it last learned from, in random order, with θ from its `region`."""
    log_likelihood: Callable[[Floats, Floats], Floats] | None = None
    """If the answer comes from a learned likelihood: that, for rows of θ and one dataset."""
    missing: Any = None
    """The mask of the values that such a dataset must lack, or that the likelihood ignores."""
    without: Callable[[Any, int], Conditional] | None = None
    """Fits the conditional afresh without these rows of the pairs, by this seed."""
    held_out: tuple[Floats, Floats, Floats] | None = None
    """For `log_likelihood`: datasets, a pool of θ for each, the true one first, and their ℓ."""
    count: int = 0
    """How many pairs it learned from, if `pairs` holds only some of them."""
    emulator: Callable[[bool], Callable[[Floats, Floats], Floats] | None] | None = None
    """Fits a rival likelihood to the pairs, for paired rows of θ and x, if the data suit one. Its
    argument says whether the fit has a learning curve, which for few pairs shows as much."""

    @property
    def size(self) -> int:
        """How many pairs it learned from; zero if that is not known."""
        return self.count or (len(self.pairs[0]) if self.pairs else 0)


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior before its verdict, with what the checks need to test it."""

    distribution: Distribution
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    findings: tuple[Finding, ...] = ()
    """The method's own checks: agreement between runs, weights, its assumptions."""
    conditional: Conditional | None = None
    """q(θ | x) for other datasets too, where that is cheap enough to calibrate."""
    region: Distribution | None = None
    """For a sequential fit, the truncated prior from which test cases must be drawn."""
    near: Callable[[Floats], Any] | None = None
    """Tells which datasets are in the neighbourhood that it learned from, and is tested in."""
    simulated: Floats | None = None
    """Some of the simulated datasets that the fit learned from, for the test of typicality."""
    exact: bool = False
    """Whether it comes from the true likelihood, so that a misfit is the model's and not ours."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain numbers and text for run.json."""
    chains: Pool | None = None
    """As in `Posterior`."""
    surrogate: Any = None
    """A learned likelihood of single replicates, whose summed error is yet to be measured."""
    learning: Learning = Learning()

    @property
    def scope(self) -> Scope:
        """What a posterior keeps of this fit, so that it can be tested again in the same way."""
        if self.conditional is None:
            return Scope("dataset", self.findings, self.exact)
        is_held = self.conditional is _conditional_in(self.distribution)
        return Scope(
            "prior" if self.region is None and self.near is None else "region",
            self.findings,
            self.exact,
            None if is_held else self.conditional,
            self.region,
            self.near,
        )

    @classmethod
    def within(cls, scope: Scope, distribution: Distribution) -> "Fit":
        """The inverse of `scope`."""
        conditional = scope.conditional
        if conditional is None and scope.kind != "dataset":
            conditional = _conditional_in(distribution)
        return cls(
            distribution,
            findings=scope.findings,
            conditional=conditional,
            region=scope.region,
            near=scope.near,
            exact=scope.exact,
        )


def _conditional_in(distribution: Distribution) -> Conditional | None:
    return distribution.conditional if isinstance(distribution, Conditioned) else None
