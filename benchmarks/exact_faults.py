"""`exact` on posteriors where two runs can agree and both be wrong, with ten seeds each.

    python benchmarks/exact_faults.py [CASE ...] [--seeds 10]

Each case has its own answer for the log evidence and for some statistics of the draws: a closed
form, quadrature, or a million weighted draws. The table gives the range over the seeds of the
error in the first, and of the ratio in the second.
"""

import argparse
import time

import numpy as np
from exact_posteriors import yaml_of
from scipy import special, stats

import posterity as po


def log_normal(x, sd):
    return -0.5 * np.square(x / sd) - np.log(sd * np.sqrt(2 * np.pi))


def problem_of(priors, log_likelihood):
    prior = po.Prior(priors)
    return po.Problem(prior, observed=[0.0], log_likelihood=log_likelihood, batched=True)


def narrow_mode():
    """Two normals of equal mass in five dimensions, one five times narrower. Its share."""

    def log_likelihood(t):
        return np.logaddexp(log_normal(t + 2, 0.5).sum(axis=1), log_normal(t - 3, 0.1).sum(axis=1))

    problem = problem_of({name: po.priors.Uniform(-5, 5) for name in "abcde"}, log_likelihood)
    return problem, {}, np.log(2e-5), lambda t: np.mean(t[:, 0] > 1) / 0.5


def funnels():
    """Three groups of six values y ~ N(μ + ω η, 0.05²). The sd of each ω."""
    y = np.random.default_rng(0).normal(0, 0.3, (3, 6))
    own = {"mu": po.priors.Normal(0, 1), "omega": po.priors.Normal(0, 0.5, bounds=(0, np.inf))}
    own |= {f"eta{i}_": po.priors.Normal(0, 1) for i in range(6)}

    def log_likelihood(t):
        t = t.reshape(len(t), 3, -1)
        return log_normal(y - t[..., :1] - t[..., 1:2] * t[..., 2:], 0.05).sum(axis=(1, 2))

    omega = np.linspace(0, 3, 601)
    laws = [stats.multivariate_normal(cov=1 + (w**2 + 0.05**2) * np.eye(6)) for w in omega]
    joint = np.array([law.pdf(y) for law in laws]).T * stats.halfnorm(0, 0.5).pdf(omega)
    mass, first, second = (np.trapezoid(joint * omega**k, omega) for k in range(3))
    sds = np.sqrt(second / mass - (first / mass) ** 2)
    priors = {f"{name}{g}": each for g in range(3) for name, each in own.items()}
    problem, options = problem_of(priors, log_likelihood), {"simulations": 6_000_000}
    return problem, options, np.log(mass).sum(), lambda t: t[:, 1::8].std(axis=0) / sds


def regression():
    """A linear Gaussian model of 200 parameters. The sd of each."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(220, 200))
    y = design @ rng.normal(size=200) + rng.normal(size=220)
    problem = problem_of(
        {"w": po.priors.Normal(0, 1, shape=200)},
        lambda t: log_normal(y - t @ design.T, 1).sum(axis=1),
    )
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design + np.eye(200))))
    log_evidence = stats.multivariate_normal(cov=design @ design.T + np.eye(220)).logpdf(y)
    return problem, {}, log_evidence, lambda t: t.std(axis=0) / sds


def thin_tail():
    """Liu's published problem. The 90% range of each parameter, on its own scale.

    The answer is by importance sampling, from broad t kernels on the draws of one more run.
    """
    problem, rng = po.load(yaml_of("Liu")), np.random.default_rng(0)
    prior = problem.prior
    seen = prior.to_real(po.infer(problem, "exact", seed=1000).sample(4000))
    white = np.linalg.solve(np.linalg.cholesky(np.cov(seen.T)), seen.T).T
    distances = np.square(white[:, None] - white[:100]).sum(axis=2)
    shapes = [1.5 * np.cov(seen[np.argsort(each)[:150]].T) for each in distances.T]
    kernels = [stats.multivariate_t(*each, df=4) for each in zip(seen, shapes, strict=False)]
    u = np.concatenate([each.rvs(10_000, rng) for each in kernels])
    theta, log_q = prior.from_real(u), np.full(len(u), -np.inf)
    for each in kernels:
        log_q = np.logaddexp(log_q, each.logpdf(u) - np.log(len(kernels)))
    log_weights = np.fmax(problem.log_likelihood(theta) + prior.log_prob_real(u) - log_q, -np.inf)
    weights = special.softmax(log_weights)
    print(f"The answer for the thin tail has {1 / np.square(weights).sum():,.0f} effective draws.")

    def ranges(t, **options):
        return np.ptp(np.quantile(prior.to_scale(t), [0.05, 0.95], axis=0, **options), axis=0)

    known = ranges(theta, weights=weights, method="inverted_cdf")
    return problem, {}, special.logsumexp(log_weights) - np.log(len(u)), lambda t: ranges(t) / known


CASES = {each.__name__: each for each in (narrow_mode, funnels, regression, thin_tail)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print("| Case | Passed | Log evidence, error | Ratio | CPU s, median |\n|---|--:|---|---|--:|")
    for name in arguments.cases:
        problem, options, log_evidence, ratio_of = CASES[name]()
        passed, errors, ratios, seconds = 0, [], [], []
        for seed in range(arguments.seeds):
            start = time.process_time()
            posterior = po.infer(problem, "exact", seed=seed, workers=1, **options)
            seconds.append(time.process_time() - start)
            passed += posterior.verdict.status == "passed"
            errors.append(posterior.log_evidence - log_evidence)
            ratios.append(ratio_of(posterior.sample(4000)))
        cells = [f"{np.min(each):.2f} to {np.max(each):.2f}" for each in (errors, ratios)]
        cells = [name, f"{passed} of {arguments.seeds}", *cells, f"{np.median(seconds):.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
