"""`infer`: from a problem to a checked posterior."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from posterity import checks
from posterity.inference.result_files import write_results
from posterity.inference.setup import Options, choose_method
from posterity.inference.tolerances import tolerance_finding
from posterity.methods import Context, Method
from posterity.results import Finding, Fit, Posterior
from posterity.simulation import Problem

_MOST_TIGHTENINGS = 2
_CUT_SHORT = Finding(
    "time", "note", "The time limit cut this run short, so the same seed may not repeat it."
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
) -> Posterior:
    """Infer the posterior of `problem`, and check it.

    Args:
        problem: The prior, the simulator and the data.
        method: A name, or an object from `posterity.methods` with its options. "auto" is "exact"
            where there is a likelihood, and otherwise the best likelihood-free method.
        simulations: The most simulator runs, or likelihoods, to spend on the fit. The default is a
            count that follows from the problem.
        seed: The same seed gives the same posterior, with any number of workers.
        estimator: A `posterity.Estimator` in place of the method's own.
        check_simulations: The most simulator runs to spend on checks, apart from the fit.
        workers: Processes or threads to simulate on; by default, one for each core.
        out: A folder for the result files.
        timeout: Seconds after which one simulation counts as failed.
        max_time: Seconds after which the fit wraps up with what it has.
        client: A Dask client whose workers run the simulations.
    """
    options = Options(
        simulations=simulations,
        check_simulations=check_simulations,
        seed=seed,
        workers=workers,
        timeout=timeout,
        max_time=max_time,
        client=client,
    )
    posterior = run_method(problem, choose_method(method, estimator), options)
    if out is not None:
        write_results(Path(out), posterior)
    return posterior


def run_method(problem: Problem, method: Method, options: Options) -> Posterior:
    """Fit, judge, and gather the record of the run."""
    started = time.perf_counter()
    context = options.context(problem, method)
    fit, contexts = _fit_accurately(method, context, options)
    problem, fitted = contexts[-1].problem, time.perf_counter()
    cut_short = context.out_of_time
    if cut_short:
        fit = dataclasses.replace(fit, findings=(*fit.findings, _CUT_SHORT))
    check_runner = options.check_runner(problem)
    verdict = checks.judge(fit, check_runner, options.seed)
    details = dict(fit.details)
    counts = {
        "simulations": sum(each.runner.spent for each in contexts),
        "failed_simulations": sum(each.runner.failed for each in contexts),
        "likelihoods": sum(each.runner.evaluations for each in contexts),
        "check_simulations": check_runner.spent,
        "failed_check_simulations": check_runner.failed,
        "check_likelihoods": check_runner.evaluations,
    }
    timings = {"fit": fitted - started, "checks": time.perf_counter() - fitted}
    return Posterior(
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
            "counts": counts,
            "timings": timings,
            "cut_short": cut_short,
            "details": details,
        },
        problem.simulate,
    )


def _fit_accurately(
    method: Method, context: Context, options: Options
) -> tuple[Fit, list[Context]]:
    """Fit, and fit again with tighter tolerances for as long as they move the likelihood."""
    contexts = [context]
    while True:
        fit, problem = method.run(context), context.problem
        tighter = problem.tightened() if context.runner.evaluations else None
        if tighter is None:
            return fit, contexts
        finding = tolerance_finding(problem, tighter, fit.distribution, options.seed)
        left = context.runner.remaining - context.runner.evaluations
        can_repeat = left > context.runner.evaluations and not context.out_of_time
        if finding.status == "note" or not can_repeat or len(contexts) > _MOST_TIGHTENINGS:
            return dataclasses.replace(fit, findings=(*fit.findings, finding)), contexts
        again = dataclasses.replace(options, simulations=left).context(tighter, method)
        context = dataclasses.replace(again, deadline=context.deadline)
        contexts.append(context)
