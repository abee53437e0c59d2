"""What the runs in a folder drew, for a later one with a larger budget or a narrower prior.

The store has the simulations, but knows them only by their requests. So each run also records its
requests, with the distributions that their θ came from. A later run repeats those requests, and the
store answers them only if its values are still current.

Draws of an earlier prior π become draws of the present one, π′, by rejection: each is kept with a
chance in proportion to π′/π. Draws of a proposal are kept wherever π′ allows them.
"""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity import archive
from posterity.arrays import Floats, generator
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.priors.comparison import log_ratio_bound
from posterity.simulation.datasets import Datasets, Pairs
from posterity.simulation.runner import Runner
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.store import Store
from posterity.simulation.store.parquet import short_hash

SINGLE = "single"
"""The kind of a round whose datasets are single simulations."""

_FOLDER, _RUN, _ROUND = "history", "run history", "round"
_CALLS_IN_A_GENERATION = 10**6
"""A run numbers its requests past those that it builds on, so that it draws other noise."""
_CHEAP = 200_000
"""A compiled model with such a budget is simulated again sooner than it is read."""

log = logging.getLogger("posterity")


class EarlierRound(NamedTuple):
    """A row of θ, x and any covariates for each simulation, in datasets of these `sizes`."""

    proposal: Any
    """None for the present prior. Another keeps its own prior, and may reach beyond this one."""
    theta: Floats
    x: Floats
    covariates: Floats | None
    sizes: NDArray[np.intp]


class RunHistory:
    """One run's record. Its `runner` starts with the simulations of the prior that it inherits.

    `make_runner` takes a problem and the options of `Runner` that differ. `method` tells this run
    from others with its seed and budget.
    """

    def __init__(
        self,
        store: Store,
        make_runner: Callable[..., Runner],
        seed: int,
        budget: int,
        method: str,
        given: tuple[Floats, Floats] | None,
    ) -> None:
        self._store, self._make_runner, self._seed, self._budget = store, make_runner, seed, budget
        self._problem, self._observed = store.problem, short_hash(store.problem.x_observed)
        name = short_hash(seed, budget, method, self._observed, None if given is None else given[0])
        self._path = store.folder / _FOLDER / f"run-{name}.zip"
        # A run that resumes builds on what it built on before, whatever has been run since.
        own = self._read(self._path, _RUN)
        self._inherited: dict[str, Any] = own["inherited"] if own else self._inheritance()
        self._rounds: list[dict[str, Any]] = []
        self._replays: dict[tuple[str, str], Runner] = {}
        tables, generation = self._inherited["tables"], self._inherited["generation"]
        self.labels: tuple[int, ...] = (generation,) if generation else ()
        """For a method's random streams, so that it does not draw the earlier θ again."""
        self._stream = f"fit{len(tables) or ''}"
        is_current = bool(self._inherited["stops"]) and store.has_simulations()
        self.runner = make_runner(
            self._problem,
            store=store,
            stream=self._stream,
            limit=budget,
            given=given if given is not None or not tables else self._from_wider_priors(tables),
            prior_stops=self._inherited["stops"] if is_current else (),
        )
        self.runner.calls = generation * _CALLS_IN_A_GENERATION

    @staticmethod
    def is_worth_keeping(problem: ProblemSpec, budget: int) -> bool:
        is_cheap = problem.compiled and budget >= _CHEAP
        return problem.simulator is not None and problem.member is None and not is_cheap

    def rounds(self, kind: str, runner: Runner, of_prior: bool = False) -> list[EarlierRound]:
        """The inherited rounds of this kind that the budget holds. `runner` counts them as spent.

        They are only those `of_prior`, for a method that must not look at the observation.
        """
        found = []
        # The latest are the closest to the posterior, so they are the last to be left out.
        for entry in reversed(self._inherited["rounds"]):
            is_for_us = entry["observed"] == self._observed and not of_prior
            if entry["kind"] != kind or not (entry["of_prior"] or is_for_us):
                continue
            earlier = self._repeated(entry)
            if earlier is not None and 0 < len(earlier.theta) <= runner.remaining:
                found.append(earlier._replace(x=runner.adopt(earlier.theta, earlier.x)))
        return found[::-1]

    @contextmanager
    def recording(self, kind: str, proposal: Any) -> Iterator[list[int]]:
        """Record the block's simulations as a round of `proposal`, which is None for the prior.

        If datasets are of several simulations, add their sizes to the list.
        """
        sizes, requests = list[int](), list[Any]()
        self.runner.requests = requests
        try:
            yield sizes
        finally:
            self.runner.requests = None
        if requests:
            name = short_hash(self._stream, *(part for each in requests for part in each))
            record = {"prior": self._problem.prior, "proposal": proposal, "requests": requests}
            record["sizes"] = np.array(sizes) if sizes else None
            archive.save(self._path.with_name(f"round-{name}.zip"), _ROUND, record)
            place = {"folder": self._store.folder.name, "stream": self._stream, "name": name}
            of_prior = proposal is None
            self._rounds.append(
                place | {"kind": kind, "observed": self._observed, "of_prior": of_prior}
            )
            self.save()

    def pairs(self, datasets: Datasets, of_prior: bool = False) -> list[tuple[Any, Pairs]]:
        """`rounds` as datasets, each after its proposal."""
        rounds = self.rounds(_kind(datasets), datasets.runner, of_prior)
        return [(r.proposal, datasets.of_rows(r.theta, r.x, r.sizes)) for r in rounds]

    def recorded(self, datasets: Datasets, proposal: Any, draw: Callable[[], Pairs]) -> Pairs:
        """What `draw` gives, within `recording`."""
        with self.recording(_kind(datasets), proposal) as sizes:
            pairs = draw()
            sizes += pairs.was_run.sum(axis=1).tolist() if datasets.are_sets else []
        return pairs

    def save(self) -> None:
        """Write the run's record, if it has simulated anything."""
        if self.runner.prior_stops or self._rounds:
            record: dict[str, Any] = {"seed": self._seed, "budget": self._budget}
            record |= {"spent": self.runner.spent}
            record |= {"prior": self._problem.prior, "inherited": self._inherited}
            record |= {"stops": self.runner.prior_stops, "rounds": self._rounds}
            archive.save(self._path, _RUN, record)

    def _inheritance(self) -> dict[str, Any]:
        """From the latest run of this seed that had a smaller budget or a wider prior."""
        best: dict[str, Any] = {"generation": 0, "tables": [], "stops": [], "rounds": []}
        rank = (0, 0)
        for path in sorted(self._store.folder.parent.glob(f"*/{_FOLDER}/run-*.zip")):
            run, folder = self._read(path, _RUN), path.parents[1].name
            if run is None or run["seed"] != self._seed:
                continue
            before, is_ours = run["inherited"], folder == self._store.folder.name
            if is_ours and (run["budget"] == self._budget or run["spent"] >= self._budget):
                continue
            if (later := (before["generation"] + 1, run["spent"])) <= rank:
                continue
            if is_ours or self._is_wider(run["prior"], folder):
                table = {"folder": folder, "prior": run["prior"], "stops": run["stops"]}
                rank, best = later, {"generation": later[0]}
                best["tables"] = before["tables"] + [table] * (not is_ours)
                best["stops"] = run["stops"] if is_ours else []
                best["rounds"] = before["rounds"] + run["rounds"]
        return best

    def _is_wider(self, prior: Prior, folder: str) -> bool:
        """Whether the folder's problem differs from ours only by a prior that covers ours."""
        if log_ratio_bound(prior, self._problem.prior) is None:
            return False
        return short_hash(self._with_prior(prior).fingerprint()) == folder

    def _with_prior(self, prior: Prior) -> ProblemSpec:
        other = copy.copy(self._problem)
        other.prior = prior
        return other

    def _from_wider_priors(self, tables: list[dict[str, Any]]) -> tuple[Floats, Floats] | None:
        parts = []
        for number, table in enumerate(tables):
            runner = self._replay(table["folder"], f"fit{number or ''}", table["prior"])
            for size in np.diff([0, *table["stops"]]).tolist():
                theta, x = runner.from_prior(size)
                kept = self._thinned(theta, table["prior"], f"{number}-{runner.spent}")
                parts.append((theta[kept], x[kept]))
        if not parts:
            return None
        theta, x = map(np.concatenate, zip(*parts, strict=True))
        log.info("Reusing %s simulations of a wider prior.", f"{len(theta):,}")
        return theta, x

    def _thinned(self, theta: Floats, wider: Prior, label: str) -> NDArray[np.bool_]:
        prior = self._problem.prior
        if (bound := log_ratio_bound(wider, prior)) is None or not len(theta):
            return np.zeros(len(theta), bool)
        chance = np.exp(prior.log_prob(theta) - wider.log_prob(theta) - bound)
        return generator(self._seed, "thinning", label).random(len(theta)) < chance

    def _repeated(self, entry: dict[str, Any]) -> EarlierRound | None:
        folder = self._store.folder.with_name(Path(entry["folder"]).name)
        record = self._read(folder / _FOLDER / f"round-{entry['name']}.zip", _ROUND)
        if record is None:
            return None
        runner, parts = self._replay(folder.name, entry["stream"], record["prior"]), []
        for number, theta, covariates in record["requests"]:
            runner.calls = number - 1
            parts.append((theta, runner.simulate(theta, covariates), covariates))
            if len(parts[-1][1]) < len(theta):
                return None
        theta, x, covariates = (
            None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)
        )
        assert theta is not None and x is not None
        sizes = np.ones(len(theta), int) if record["sizes"] is None else record["sizes"]
        firsts, kept = theta[np.cumsum(sizes) - sizes], np.ones(len(sizes), bool)
        if folder != self._store.folder and entry["of_prior"]:
            kept = self._thinned(firsts, record["prior"], entry["name"])
        elif folder != self._store.folder:
            kept = self._problem.prior.log_prob(firsts) > -np.inf
        rows = np.flatnonzero(np.repeat(kept, sizes))
        covariates = None if covariates is None else covariates[rows]
        return EarlierRound(record["proposal"], theta[rows], x[rows], covariates, sizes[kept])

    def _replay(self, folder: str, stream: str, prior: Prior) -> Runner:
        """One that gives only what is stored, and nothing of a request that the store lacks."""
        if (folder, stream) not in self._replays:
            self._replays[folder, stream] = self._make_runner(
                self._with_prior(prior),
                store=self._store.beside(Path(folder).name),
                stream=stream,
                stops_early=False,
                only_stored=True,
            )
        return self._replays[folder, stream]

    def _read(self, path: Path, kind: str) -> Any:
        """None if it cannot be read, as when it holds a prior of the user's that has changed."""
        try:
            return archive.load(path, kind, [self._problem.prior])
        except InputError:
            return None


def _kind(datasets: Datasets) -> str:
    if not datasets.are_sets:
        return SINGLE
    return f"sets of {'up to ' * datasets.any_size}{datasets.cost}"
