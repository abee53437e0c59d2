"""`train`: simulate, fit and check once, for many datasets."""

import dataclasses
import logging
from functools import partial
from pathlib import Path
from typing import Any

from posterity import checks, progress
from posterity.errors import InputError
from posterity.inference import local_errors, summed_error
from posterity.inference.design import DatasetDesign
from posterity.inference.file_signatures import is_trained_file
from posterity.inference.output import OutputFolder
from posterity.inference.result_files import after_saving, failure_table
from posterity.inference.run import InferenceRun
from posterity.inference.setup import Options, choose_method, resumable
from posterity.inference.solver_limits import training_findings
from posterity.inference.trained import Trained
from posterity.inference.trained_trials import TrainedTrials
from posterity.methods import CLASS_NAMES, Amortised, Method, method_class
from posterity.results import Finding
from posterity.simulation import Problem
from posterity.simulation.failures import Failure
from posterity.simulation.problem import checked_problem

log = logging.getLogger("posterity")


def train(
    problem: Problem,
    method: str | Method = "auto",
    *,
    simulations: int | None = None,
    seed: int = 0,
    estimator: Any = None,
    check_simulations: int | None = None,
    missing: bool = True,
    workers: int | None = None,
    out: str | Path | None = None,
    timeout: float | None = None,
    max_time: float | None = None,
    client: Any = None,
    simulations_from: Any = None,
    overwrite: bool = False,
) -> Trained:
    """Train an estimator that serves any dataset of `problem`'s design, and check it.

    The problem's own data give only their shape. The other arguments are those of `infer`.

    Args:
        problem: The prior and the simulator.
        method: One that learns from the prior alone, such as "npe", "nle" or "nre". "auto" is
            "npe", which then also learns from an emulator of the simulator where that helps. For
            trials with covariates it is "nle", which serves any design.
        missing: Whether to prepare for datasets with missing values. Without that, training is
            quicker, and a posterior estimator refuses such datasets.
        out: A file to save the estimator in. The simulations are kept beside it, in a folder of
            the same name with ".run" added, so that the same call resumes after an interruption.
    """
    options = Options(simulations, check_simulations, seed, workers, timeout, max_time, client)
    default = "npe" if checked_problem(problem).covariates is None else "nle"
    chosen = _amortised(choose_method(method, estimator, default))
    may_distil = method == "auto" and estimator is None and default == "npe"
    options, _ = options.with_precomputed(simulations_from, problem, chosen)
    if out is None:
        if overwrite:
            raise InputError("overwrite is for a saved estimator, and out names no file")
        return _train(problem, chosen, options, missing, may_distil)[0]
    path = Path(out)
    _refuse_to_replace(path, overwrite)
    with resumable(f"{path}.run", problem, overwrite) as store:
        output = OutputFolder(store.root, "train", [], overwrite=True)
        options = dataclasses.replace(options, store=store)
        trained, failures = _train(problem, chosen, options, missing, may_distil)
        try:
            trained.save(path)
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror or error}") from error
        with after_saving("estimator", path):
            output.clear()
            for name, writer in failure_table(problem.prior.names, failures).items():
                output.write(name, writer)
            store.finish()
    return trained


def _refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, but out must name the estimator's file")
    if path.exists() and not is_trained_file(path):
        raise InputError(
            f"{path} exists and was not written by train, so not even --overwrite replaces it. "
            "Move it, or choose another file"
        )
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists. Choose another file, or pass --overwrite (overwrite=True)"
        )


def _amortised(method: Method) -> Amortised:
    if not isinstance(method, Amortised):
        names = [name for name in CLASS_NAMES if issubclass(method_class(name), Amortised)]
        raise InputError(
            f"the method {method.name!r} serves one dataset only; train takes {', '.join(names)}"
        )
    return method


@progress.timed()
def _train(
    problem: Problem, method: Amortised, options: Options, missing: bool, may_distil: bool
) -> tuple[Trained, list[Failure]]:
    run, seed = InferenceRun(problem, method, options), options.seed
    with run.fitting() as context:
        context = dataclasses.replace(context, missing=missing)
        model, training_set, _, learning = method.learn(context)
        of_emulator = list[Finding]()
        if may_distil:
            from posterity.methods.distillation import distilled  # It needs JAX.

            model, learning, of_emulator = distilled(model, learning, context)
    findings = (
        *of_emulator,
        *run.findings(),
        *training_findings(context.runner, context.rng("limits")),
        *getattr(model, "findings", ()),
    )
    conditional = None
    if not method.surrogate:
        conditional = method.condition(model, problem.x_observed, seed).conditional
    log.info("Checking the estimator.")
    design = DatasetDesign.of(run.check_runner)
    condition, error = partial(method.condition, model), None
    findings += (*local_errors.over_prior(condition, conditional, learning, run, seed),)
    if training_set.is_measured and method.single and problem.replicates:
        error = summed_error.over_prior(model, run.check_runner, options, context.runner.spent)
    if problem.covariates is not None and method.single:
        # Sets of this design could not say whether those of another are typical.
        validation = checks.Validation((), replicates=True)
    elif (
        conditional
        and options.cross_validates(problem)
        and checks.can_cross_validate(conditional, learning)
    ):
        rng = context.rng("checks")
        validation = checks.cross_validated(conditional, learning, problem, rng, gaps=missing)
    elif options.precomputed is not None and problem.simulator is None:
        validation = options.precomputed.validation(
            conditional, problem, seed, gaps=missing, learning=learning
        )
    else:
        validation = checks.validate(
            conditional, run.check_runner, seed, gaps=missing, learning=learning
        )
    trained = Trained(
        method,
        model,
        problem.prior,
        dataclasses.replace(design, axes=run.label_order().completing(design.axes)),
        validation,
        conditional,
        findings,
        run.statistics(findings),
        training_set,
        problem,
        TrainedTrials.of(problem, error) if problem.replicates else None,
    )
    return trained, run.failures()
