"""One trained estimator applied to many datasets, with the results in four files."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_count, generator
from posterity.checks import with_notes
from posterity.errors import InputError, UnsupportedError
from posterity.inference.loading import load_estimator, own_parts
from posterity.inference.output import OutputFolder
from posterity.inference.result_files import (
    RUN_FILE,
    mark_finished,
    verdict_record,
)
from posterity.inference.trained import Trained
from posterity.results import Finding, Posterior, Verdict
from posterity.results.summary import STATISTICS, statistics
from posterity.simulation import Problem
from posterity.simulation.locking import locked
from posterity.simulation.progress import Bar
from posterity.tables.writing import labelled_lines, table_lines, write_table

_JUDGED_TOGETHER = 100
"""Datasets: enough to fill the network's batches, and few enough to hold their posteriors."""
_FILES = (RUN_FILE, "draws.tsv", "summary.tsv", "verdicts.tsv")
_VERDICT_COLUMNS = ("dataset", "status", "method", "log_evidence", "reasons")


@dataclass(frozen=True)
class Applied:
    """What became of one dataset."""

    name: str
    verdict: Verdict
    method: str
    log_evidence: float | None = None

    @property
    def row(self) -> list[Any]:
        reasons = " ".join([self.verdict.headline, *self.verdict.reasons])
        return [self.name, self.verdict.status, self.method, self.log_evidence, reasons]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "method": self.method,
            "verdict": verdict_record(self.verdict),
            "log_evidence": self.log_evidence,
        }


def load_trained(path: Path, problem: Problem | None) -> Trained:
    """A saved estimator, with the user's own functions in it taken from `problem`."""
    trained = load_estimator(path, parts=own_parts(problem))
    if not isinstance(trained, Trained):
        raise InputError(f"{path} was saved by Estimator.fit; apply needs a file from train")
    return trained if problem is None else trained.with_problem(problem)


def read_datasets(trained: Trained, paths: Sequence[Path]) -> dict[str, Floats]:
    """The datasets of all files. Where two files use one name, it takes the file's path too."""
    if not paths:
        raise InputError("name at least one file of data")
    found = [(path, *item) for path in paths for item in trained.read(path).items()]
    uses = Counter(name for _, name, _ in found)
    datasets = {}
    for path, name, x in found:
        if uses[name] > 1:
            name = str(path) if name == path.stem else f"{path}:{name}"
        if name in datasets:
            raise InputError(f"{path} is given twice")
        datasets[name] = x
    return datasets


def apply_in_folder(
    folder: Path,
    trained: Trained,
    datasets: dict[str, Floats],
    *,
    draws: int,
    seed: int = 0,
    correct: bool = True,
    workers: int | None = None,
    overwrite: bool = False,
) -> list[Applied]:
    """Write draws.tsv, summary.tsv, verdicts.tsv and run.json, each for all the datasets.

    `correct` asks for the exact correction, where the problem has a likelihood for new data.
    """
    draws, seed = as_count(draws, "draws", 2), as_count(seed, "seed", 0)
    workers = None if workers is None else as_count(workers, "workers")
    correct = correct and trained.can_correct
    results: list[Applied] = []
    summary: list[list[Any]] = []

    def finish(name: str, posterior: Posterior) -> bytes:
        # Datasets that shared a stream would have correlated draws.
        rng = generator(seed, "apply", name)
        posterior = _corrected(trained, posterior, rng, workers) if correct else posterior
        theta = posterior.sample(draws, rng)
        posterior = with_notes(posterior, theta, quick=True)
        results.append(Applied(name, posterior.verdict, posterior.method, posterior.log_evidence))
        rows = zip(trained.names, statistics(theta).tolist(), strict=True)
        summary.extend([name, parameter, *row] for parameter, row in rows)
        return labelled_lines(name, theta)

    def write_draws(path: Path) -> None:
        with path.open("wb") as file:
            file.write(table_lines([["dataset", *trained.names]]))
            for name, answer in _answers(trained, datasets, seed):
                try:
                    if isinstance(answer, InputError):
                        raise answer
                    file.write(finish(name, answer))
                except InputError as error:
                    results.append(_refused(name, error, trained))

    with locked(folder):
        output = OutputFolder(folder, "apply", _FILES, overwrite, last=RUN_FILE)
        output.write("draws.tsv", write_draws)
        header, verdicts = ["dataset", "parameter", *STATISTICS], [each.row for each in results]
        output.write("summary.tsv", lambda path: write_table(path, header, summary))
        output.write("verdicts.tsv", lambda path: write_table(path, _VERDICT_COLUMNS, verdicts))
        mark_finished(output, _run_record(results, trained, seed))
    return results


def worst(results: Iterable[Applied]) -> Verdict:
    return Verdict(tuple(each for result in results for each in result.verdict.findings))


def _answers(
    trained: Trained, datasets: dict[str, Floats], seed: int
) -> Iterator[tuple[str, Posterior | InputError]]:
    """A dataset that the estimator refuses does not hold up the others."""
    bar = Bar("datasets", len(datasets))
    size = 1 if trained.conditional is None else _JUDGED_TOGETHER
    try:
        for _, alike in groupby(datasets, key=lambda name: datasets[name].shape):
            names = list(alike)
            for start in range(0, len(names), size):
                group = {name: datasets[name] for name in names[start : start + size]}
                for answer in _group_answers(trained, group, seed):
                    yield answer
                    bar.advance(1)
    finally:
        bar.close()


def _group_answers(
    trained: Trained, group: dict[str, Floats], seed: int
) -> list[tuple[str, Posterior | InputError]]:
    try:
        batch = np.stack(list(group.values()))
        return list(zip(group, trained.posteriors(batch, seed), strict=True))
    except InputError as error:
        if len(group) == 1:
            return [(name, error) for name in group]
    return [each for name, x in group.items() for each in _group_answers(trained, {name: x}, seed)]


def _corrected(
    trained: Trained, posterior: Posterior, rng: np.random.Generator, workers: int | None
) -> Posterior:
    try:
        return trained.corrected(posterior, rng, workers)
    except UnsupportedError as error:
        note = Finding("weights", "note", f"The exact correction was left out: {error}.")
        return dataclasses.replace(posterior, verdict=Verdict((*posterior.verdict.findings, note)))


def _refused(name: str, error: InputError, trained: Trained) -> Applied:
    why = str(error).replace("dataset 0 of x", "it")  # It was asked for alone.
    finding = Finding("draws", "failed", f"There is no posterior for this dataset: {why}.")
    return Applied(name, Verdict((finding,)), trained.method.name)


def _run_record(results: list[Applied], trained: Trained, seed: int) -> dict[str, Any]:
    statuses = Counter(each.verdict.status for each in results)
    return {
        "method": trained.method.name,
        "seed": seed,
        "verdict": {"status": worst(results).status, "counts": statuses},
        "datasets": [each.record for each in results],
    }
