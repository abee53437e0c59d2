"""`infer`: from a problem to a checked posterior."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from posterity import checks
from posterity.errors import InputError
from posterity.inference.accounts import (
    accounts,
    blaming_time,
    failures_of,
    label_order,
    run_findings,
    store_findings,
)
from posterity.inference.output import Output
from posterity.inference.result_files import REPORT, RESULTS, RUN_FILE, failure_table, write_results
from posterity.inference.setup import Options, choose_method, resumable
from posterity.inference.tolerances import fit_accurately
from posterity.methods import Method
from posterity.results import CUT_SHORT, Fit, Posterior, Verdict
from posterity.simulation import Problem, Runner
from posterity.simulation.failures import Failure
from posterity.simulation.runner import checked_problem

log = logging.getLogger("posterity")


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
        check_simulations: The most simulator runs to spend on checks, apart from the fit.
        workers: Processes or threads to simulate on; by default, one for each core.
        out: A folder for the result files and the simulations. The same call resumes there after
            an interruption; another budget or method reuses the simulations.
        timeout: Seconds after which one simulation counts as failed.
        max_time: Seconds after which the fit wraps up with what it has.
        client: A Dask client whose workers run the simulations and likelihoods.
        simulations_from: Simulations from the prior: the pair (theta, x), a table, or a CSV,
            Excel, Parquet or NPZ file. They count towards `simulations`, which by default is
            their number.
        overwrite: Whether to replace finished results in `out`.
    """
    options = Options(simulations, check_simulations, seed, workers, timeout, max_time, client)
    chosen = choose_method(method, estimator)
    options, chosen = options.supplying(simulations_from, checked_problem(problem), chosen)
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
    names = [*RESULTS, REPORT] if write_report else RESULTS
    with resumable(folder, problem, overwrite) as store:
        output = Output(folder, "infer", names, overwrite, last=RUN_FILE)
        posterior, failures = _run(problem, method, dataclasses.replace(options, store=store))
        more = failure_table(posterior.names, failures)
        if write_report:
            more[REPORT] = functools.partial(write_report, posterior)
        write_results(output, posterior, more)
        store.finish()
    return posterior


def run_method(problem: Problem, method: Method, options: Options) -> Posterior:
    """Fit, judge, and gather the record of the run."""
    return _run(problem, method, options)[0]


def _run(problem: Problem, method: Method, options: Options) -> tuple[Posterior, list[Failure]]:
    started = time.perf_counter()
    context = options.context(problem, method)
    log.info("Fitting by %s, with a budget of %s.", method.name, f"{context.runner.limit:,}")
    with blaming_time(context):
        fit, contexts = fit_accurately(method, context, options)
    problem, fitted = contexts[-1].problem, time.perf_counter()
    runners = [each.runner for each in contexts]
    fit = dataclasses.replace(
        fit,
        findings=(
            *fit.findings,
            *run_findings(context, options.supplied, *contexts[1:]),
            *store_findings(options.store),
            *options.replicate_findings(context.runner, fit.distribution),
        ),
    )
    cut_short = CUT_SHORT in fit.findings
    check_runner = options.check_runner(problem, context.runner)
    log.info("Checking the posterior.")
    verdict = _judge(fit, check_runner, options)
    label_order(options.supplied, *runners, check_runner)
    if problem is not context.problem:  # It is the user's own, only solved more accurately.
        verdict = dataclasses.replace(verdict, checked=checks.stamp(context.problem))
    details = dict(fit.details)
    timings = {"fit": fitted - started, "checks": time.perf_counter() - fitted}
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
            "seed": options.seed,
            "options": {"method": method.name, **options.stated},
            **accounts(runners, check_runner),
            "timings": timings,
            "cut_short": cut_short,
            "details": details,
        },
        None if problem.simulator is None else options.simulator(problem),
        fit.scope,
        fit.chains,
    )
    return posterior, failures_of(*runners, check_runner)


def _judge(fit: Fit, runner: Runner, options: Options) -> Verdict:
    problem = runner.problem
    if options.supplied is None or problem.simulator is not None:
        return checks.judge(fit, runner, options.seed)
    tested = options.supplied.validation(fit.conditional, problem, options.seed, problem.x_observed)
    return tested.judge(problem.x_observed[None], [fit.findings])[0]
