"""The answer to an inference."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from posterity import archive
from posterity.arrays import Floats, Seed, as_count, as_parameters, generator
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.priors.hierarchy import Hierarchy
from posterity.results.distributions import Conditioned, Distribution, Pool, sample_up_to
from posterity.results.group_summary import group_table
from posterity.results.inference_data import ArvizExport
from posterity.results.loo import Folds, LeaveOneOut, leave_one_out
from posterity.results.measured import Measured
from posterity.results.mode import highest_point
from posterity.results.revision import Revised, Revision, filled
from posterity.results.scope import Scope
from posterity.results.summary import mass_table, summary_table
from posterity.results.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

DRAWS = 4000
"""How many draws stand behind summaries and result files."""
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
    problem: Measured | None = field(default=None, metadata=archive.TRANSIENT)
    """The problem that it answers, for the labels and the likelihood of each measurement."""
    from_prior: Floats | None = field(default=None, metadata=archive.TRANSIENT)
    """A few of the datasets that the fit simulated from the prior."""

    def __post_init__(self) -> None:
        if self.scope is _UNSTATED:
            is_amortised = isinstance(self.distribution, Conditioned)
            scope = Scope("prior") if is_amortised else Scope("dataset", self.verdict.findings)
            object.__setattr__(self, "scope", scope)

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """(n, d) draws, equally weighted and without repeats."""
        return self.distribution.sample(as_count(n, "n"), seed=seed)

    def _up_to(self, n: int, seed: Seed) -> Floats:
        return sample_up_to(self.distribution, as_count(n, "n"), seed)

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

    def mode(self, seed: Seed = 0, *, scale: str = "linear") -> Floats:
        """The θ at which `log_prob` is highest, as a row of linear values.

        With `scale="parameter"` it is the density on each parameter's own scale that is highest.
        Without a density, a mixture that is fitted to the draws stands in.
        """
        own = self._revision(seed)
        draws = own.draws[: 3 * DRAWS]
        return highest_point(draws, own.log_prob, own.prior, scale, own.rng)

    def given(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> "Posterior":
        """The posterior of the other parameters, if some have these values: `given(k=0.7)`.

        A block takes a list, and one of its elements a dict: `given({"w[0]": 1})`. The verdict is
        doubtful where this posterior has too little mass to be believed.
        """
        if not isinstance(values, Mapping | None):
            raise InputError('given takes values by name, such as k=0.7 or {"k": 0.7}')
        own, simulate = self._revision(0), self.simulate
        template = own.template({**(values or {}), **named})

        def simulate_given(theta: Floats, seed: Seed) -> Floats:
            assert simulate is not None
            return simulate(filled(template, theta), seed)

        return self._revised(
            own.given(template),
            simulate=simulate and simulate_given,
            problem=None,
            log_evidence=None,
            log_evidence_error=None,
        )

    def with_prior(self, other: "Prior | Mapping[str, Any]") -> "Posterior":
        """The posterior under another prior, for all the parameters or for those that it names.

        It needs no new simulations. The verdict is doubtful if the new prior allows what the old
        one ruled out, or if it moves the answer into this posterior's far tail.
        """
        found, evidence = self._revision(0).with_prior(other), dict[str, float]()
        if self.log_evidence is not None:
            evidence["log_evidence"] = self.log_evidence + found.log_mean_ratio
            evidence["log_evidence_error"] = math.hypot(self.log_evidence_error or 0, found.error)
        return self._revised(found, **evidence)

    def _revision(self, seed: Seed) -> Revision:
        rng = generator(seed, "revision")
        return Revision(self.distribution, self.prior, self.names, self.scope.exact, rng)

    def _revised(self, found: Revised, **changes: Any) -> "Posterior":
        """This one's notes describe other draws, so only its checks are kept."""
        kept = (f for f in self.verdict.findings if f.status != "note" or f.subject == "time")
        findings = (*kept, found.finding)
        return replace(
            self,
            distribution=found.pool,
            names=found.prior.names,
            prior=self.prior and found.prior,
            verdict=Verdict(findings),
            scope=Scope("dataset", findings, self.scope.exact),
            chains=None,
            from_prior=None,
            **changes,
        )

    def summary(
        self,
        n: int = DRAWS,
        seed: Seed = 0,
        *,
        scale: str = "linear",
        derived: Mapping[str, str] | None = None,
    ) -> "pd.DataFrame":
        """A row for each parameter: mean, standard deviation and quantiles of up to `n` draws.

        With `scale="parameter"` each is on its own scale, which a last column names. `derived`
        adds rows for formulas of the parameters, such as `{"half_life": "log(2) / k"}`.
        """
        return summary_table(self._up_to(n, seed), self.names, self.prior, scale, derived)

    def group_summary(self, n: int = DRAWS, seed: Seed = 0) -> "pd.DataFrame":
        """A row for each group and `Varying` parameter, as in `summary`, with its shrinkage.

        That is the share of the population's variance that the group's posterior still has: near 0
        if its own data decide its value, and near 1 if the other groups do.
        """
        return group_table(hierarchy_of(self), self._up_to(n, seed))

    @property
    def population(self) -> "Posterior":
        """The posterior without the groups' own values; itself if it has none."""
        if self.prior is None or self.prior.hierarchy is None:
            return self
        prior, pool = self.prior.population, self.distribution
        pool = pool if isinstance(pool, Pool) else Pool(self.sample(DRAWS))
        own, scope = Pool(pool.theta[:, : prior.dim], chain=pool.chain), _UNSTATED
        changes: dict[str, Any] = dict.fromkeys(("simulate", "chains", "problem", "from_prior"))
        return replace(
            self, distribution=own, names=prior.names, prior=prior, scope=scope, **changes
        )

    def probabilities(self, name: str, seed: Seed = 0) -> "pd.Series":
        """The mass of each value of a discrete parameter, as its share of many draws."""
        return mass_table(self._revision(seed).draws, self.names, self.prior, name)

    def to_arviz(
        self, n: int = DRAWS, seed: Seed = 0, *, simulations: int | None = None
    ) -> "xr.DataTree":
        """`n` draws in ArviZ's layout, with prior draws and the labelled data.

        With the problem at hand it also has the log likelihood of each measurement or replicate,
        and datasets from the posterior and the prior: as many as `simulations` says, or as are
        cheap beside the run. With `simulations=0` it has only those that the run made.

        A sampler's many short chains keep their order, and are laid end to end in four long ones,
        so that ArviZ's R-hat and effective sizes hold. `sample_stats.sampler_chain` tells them
        apart. Independent draws form one chain.
        """
        export = ArvizExport(
            self.chains or self.distribution,
            self.names,
            as_count(n, "n"),
            seed,
            self.prior.hierarchy if self.prior else None,
        )
        export.add_prior(self.prior)
        if self.observed is not None:
            export.add_data(self.observed, self.problem)
            export.add_made(self.verdict, self.from_prior)
            export.add_simulated(self.simulate, simulations, self.run.get("counts", {}))
        return export.tree(method=self.method, verdict=self.verdict.status)

    def loo(self, groups: Any = None, *, n: int = DRAWS, seed: Seed = 0) -> LeaveOneOut:
        """How well the model predicts each measurement or replicate from all the others.

        With `groups`, a label for each or a column of `coords`, whole groups are left out. In a
        population, `"group"` asks how well each group is predicted as a new one.
        """
        if self.problem is None:
            raise InputError("loo needs the problem: use load_posterior(path, problem=problem)")
        folds = Folds.of(self.problem, groups)
        theta = self._up_to(folds.affordable(as_count(n, "n"), self.distribution), seed)
        hierarchy = self.prior.hierarchy if self.prior else None
        if hierarchy and folds.holds_groups:
            terms = folds.integrated(
                hierarchy, theta := folds.thinned(theta), generator(seed, "loo")
            )
            theta = theta[:, : hierarchy.size]
        else:
            terms = folds.log_likelihood(theta)
        return leave_one_out(folds.labels, terms, theta, self.verdict, self.scope.exact)

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_posterior`."""
        archive.save(path, "posterior", self)

    def __repr__(self) -> str:
        return f"<Posterior of {', '.join(self.names)} by {self.method}: {self.verdict.status}>"

    def _repr_html_(self) -> str:
        table = self.population.summary().to_html(float_format="{:.4g}".format)
        return f"<p>Posterior by {escape(self.method)}</p>{self.verdict._repr_html_()}{table}"


def hierarchy_of(posterior: Posterior) -> Hierarchy:
    prior = getattr(posterior, "prior", None)
    if prior is None or prior.hierarchy is None:
        raise InputError("this is for the posterior of a population, whose prior is Varying")
    return prior.hierarchy
