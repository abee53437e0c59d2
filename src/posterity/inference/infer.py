"""`infer`: from a problem to a checked posterior."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from posterity import checks, progress
from posterity.errors import InputError
from posterity.inference import local_errors, summed_error
from posterity.inference.output import OutputFolder
from posterity.inference.result_files import REPORT, RESULTS, RUN_FILE, failure_table, write_results
from posterity.inference.run import InferenceRun
from posterity.inference.saved_problem import problem_file
from posterity.inference.setup import Options, choose_method, resumable
from posterity.inference.tolerances import fit_accurately
from posterity.methods import Method
from posterity.methods.training_curves import training_curves, with_training
from posterity.results import Finding, Fit, Posterior, Verdict
from posterity.simulation import Problem, Runner
from posterity.simulation.failures import Failure
from posterity.simulation.problem import checked_problem

log = logging.getLogger("posterity")

_UNUSED_STRUCTURE = Finding(
    "structure",
    "note",
    "This fit did not use the problem's structure. The default networks of auto, snpe and npe do.",
)


def infer(
    problem: Problem,
    method: str | Method = "auto",
    *,
    simulations: int | None = None,
    seed: int = 0,
    estimator: Any = None,
    check_simulations: int | None = None,
    workers: int | None = None,
    out: str | Path | None = None,
    timeout: float | None = None,
    max_time: float | None = None,
    client: Any = None,
    simulations_from: Any = None,
    overwrite: bool = False,
) -> Posterior:
    """Infer the posterior of `problem`, and check it.

    Args:
        problem: The prior, the simulator and the data.
        method: A name, or an object from `posterity.methods` with its options. "auto" is "exact"
            where there is a likelihood, and otherwise the best likelihood-free method.
        simulations: The most simulator runs, or likelihoods, to spend on the fit. The default is a
            count that follows from the problem.
        seed: The same seed gives the same posterior, with any number of workers.
        estimator: A `posterity.Estimator` in place of the method's own, or the name of a density.
            "auto" then fits it to simulations, even where there is a likelihood.
        check_simulations: The most simulator runs to spend on checks, apart from the fit. With 0,
            a posterior network is checked by cross-validation on the fit's own simulations.
        workers: Processes or threads to simulate on; by default, one for each core.
        out: A folder for the result files and the simulations. The same call resumes there after
            an interruption; a larger budget or a narrower prior reuses the simulations.
        timeout: Seconds after which one simulation counts as failed.
        max_time: Seconds after which the fit wraps up with what it has.
        client: A Dask client whose workers run the simulations and likelihoods.
        simulations_from: Simulations from the prior: the pair (theta, x), a table, or CSV,
            Excel, Parquet or NPZ files, as a path, a folder, a pattern or a list of those. They
            count towards `simulations`, which by default is their number.
        overwrite: Whether to replace finished results in `out`.
    """
    options = Options(simulations, check_simulations, seed, workers, timeout, max_time, client)
    chosen = choose_method(method, estimator)
    options, chosen = options.with_precomputed(simulations_from, checked_problem(problem), chosen)
    if out is not None:
        return run_in_folder(Path(out), problem, chosen, options, overwrite)
    if overwrite:
        raise InputError("overwrite is for the results in a folder, and out names none")
    return run_method(problem, chosen, options)


def run_in_folder(
    folder: Path,
    problem: Problem,
    method: Method,
    options: Options,
    overwrite: bool,
    write_report: Callable[[Posterior, Path], None] | None = None,
) -> Posterior:
    """`run_method`, with its simulations and results kept in a folder that it holds meanwhile."""
    carried = problem_file(problem)
    names = [*RESULTS, *carried, *([REPORT] if write_report else [])]
    with resumable(folder, problem, overwrite) as store:
        output = OutputFolder(folder, "infer", names, overwrite, last=RUN_FILE)
        posterior, failures = _run(problem, method, dataclasses.replace(options, store=store))
        more = carried | failure_table(posterior.names, failures)
        if write_report:
            more[REPORT] = functools.partial(write_report, posterior)
        write_results(output, posterior, more)
        store.finish()
    return posterior


def run_method(problem: Problem, method: Method, options: Options) -> Posterior:
    """Fit, judge, and gather the record of the run."""
    return _run(problem, method, options)[0]


@progress.timed()
def _run(problem: Problem, method: Method, options: Options) -> tuple[Posterior, list[Failure]]:
    run = InferenceRun(problem, method, options)
    with run.fitting() as context:
        fit, run.contexts = fit_accurately(method, context, options)
    dependence = options.replicate_findings(context.runner, fit.distribution)
    log.info("Checking the posterior.")
    errors = summed_error.at_observation(fit, run.check_runner, options, context.runner.spent)
    errors += local_errors.at_observation(fit, run, options.seed)
    fit = dataclasses.replace(fit, findings=(*errors, *fit.findings, *run.findings(), *dependence))
    if problem.structure not in (None, "flat") and not (fit.exact or "structure" in fit.details):
        fit = dataclasses.replace(fit, findings=(*fit.findings, _UNUSED_STRUCTURE))
    verdict = _judge(fit, run.check_runner, options)
    run.label_order()
    solved = checked_problem(run.contexts[-1].problem)
    if solved is not context.problem:  # It is the user's own, only solved more accurately.
        verdict = dataclasses.replace(verdict, checked=checks.stamp(problem))
    if not any(name.startswith("posterior") for name in fit.details.get("training", ())):
        fit = with_training(fit, training_curves(fit.conditional, "posterior network"))
    details = dict(fit.details)
    posterior = Posterior(
        fit.distribution,
        problem.prior.names,
        problem.prior,
        problem.observed,
        verdict,
        details.pop("method", method.name),
        fit.log_evidence,
        fit.log_evidence_error,
        {
            **run.statistics(fit.findings),
            "options": {"method": method.name, **options.stated},
            "details": details,
        },
        None if problem.simulator is None else options.simulator(solved),
        fit.scope,
        fit.chains,
        solved,
        context.runner.prior_examples if problem.summary is None else None,
    )
    return posterior, run.failures()


def _judge(fit: Fit, runner: Runner, options: Options) -> Verdict:
    problem = runner.problem
    if options.cross_validates(problem) and checks.can_cross_validate(
        fit.conditional, fit.learning
    ):
        return checks.judge(fit, runner, options.seed, cross_validates=True)
    if options.precomputed is None or problem.simulator is not None:
        return checks.judge(fit, runner, options.seed)
    tested = options.precomputed.validation(
        fit.conditional, problem, options.seed, problem.x_observed, learning=fit.learning
    )
    return tested.judge(problem.x_observed[None], [fit.findings], posteriors=[fit.distribution])[0]
