"""The analyses of breadth.py, each a series of public calls. No default was tuned to their inputs.

An analysis takes "small" or "large", and `timed`, which makes a call and prints its row.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from breadth_problems import problem as example
from scipy import special, stats

import posterity as po

SPREAD = po.priors.Normal(0, 0.5, bounds=(0, np.inf))


def with_synthetic_data(build, table, columns, truth):
    """Fill the columns of the table with one simulation, at `truth` or else at a prior draw."""
    blank = build(table.assign(**dict.fromkeys(columns, table["measured"])))
    theta = blank.prior.sample(1, seed=1)[0] if truth is None else truth(blank.prior)
    values = blank.simulate(theta, seed=1).reshape(len(columns), -1)
    for name, column in zip(columns, values, strict=True):
        table.loc[table["measured"].notna(), name] = column
    return table.drop(columns="measured")


def reactions(size, timed):
    """A kinase cascade: 2 tiers and 36 values, or 6 tiers and 1,440 values at 20 doses."""
    tiers, doses, times = {"small": (2, 3, 6), "large": (6, 20, 12)}[size]
    active = ["L", *(f"A{i}" for i in range(1, tiers + 1))]
    lines = [
        f"I{i} -> A{i}; on{i} * {active[i - 1]} * I{i} - off{i} * A{i} / (0.5 + A{i}); I{i} = 1"
        for i in range(1, tiers + 1)
    ]
    Path("model.ant").write_text("\n".join(lines))
    names = [f"{kind}{i}" for kind in ("on", "off") for i in range(1, tiers + 1)]
    priors = dict.fromkeys([*names, "sigma"], po.priors.LogUniform(0.01, 10))
    truth = [*np.linspace(0.8, 1.5, tiers), *np.linspace(0.4, 0.2, tiers), 0.03]
    observe = {f"p{name}": po.noise.StudentT(name, "sigma") for name in active[1:]}
    design = {"L": np.geomspace(0.05, 2, doses).round(3), "time": np.geomspace(0.3, 20, times)}
    table = pd.MultiIndex.from_product(design.values(), names=design).to_frame(index=False)

    def build(data):
        return po.from_model("model.ant", data, priors, observe, group="L", inputs={"L": "L"})

    table = with_synthetic_data(build, table.assign(measured=1.0), observe, lambda _: truth)
    table["pA1"] = table["pA1"].astype(object).where(table["pA1"] > 0.05, "<0.05")
    table.to_csv("data.csv", index=False)
    problem = timed("from_model", build, "data.csv")
    theta = problem.prior.sample(1000, seed=1)
    timed("gradient, 1,000 θ", problem.gradient, theta)
    timed("sensitivities, 100 θ", problem.sensitivities, theta[:100])
    timed("pointwise_log_likelihood, 1,000 θ", problem.pointwise_log_likelihood, theta)
    timed("to_petab", problem.to_petab, "petab", extended=True)
    optima = timed("fit", po.fit, problem)
    profiles = timed("profile", po.profile, problem, start=optima)
    posterior = timed("infer", po.infer, problem, out="full")
    reduced = timed("fix", problem.fix, off1=0.4)
    other = timed("infer, one fixed", po.infer, reduced, out="reduced")
    timed("compare_models", po.compare_models, {"full": posterior, "reduced": other})
    timed("load_posterior", po.load_posterior, "full")
    timed("summary(derived=)", posterior.summary, derived={"gain": "on1 / off1"})
    timed("loo", posterior.loo)
    timed("loo by condition", posterior.loo, "condition")
    timed("to_arviz", posterior.to_arviz)
    timed("mode", posterior.mode)
    timed("given", posterior.given, off1=float(posterior.summary()["median"]["off1"]))
    narrower = {"on1": po.priors.LogNormal(0, 0.3, bounds=(0.01, 10))}
    timed("posterior.with_prior", posterior.with_prior, narrower)
    timed("problem.with_prior(posterior)", problem.with_prior, posterior)
    prediction = timed("predict", po.predict, problem, posterior)
    timed.figure(po.report.plot_prediction, prediction)
    timed.figure(po.report.plot_profiles, profiles)
    timed.figure(po.report.plot_predictive, posterior, problem, residuals=True)
    timed.figure(po.report.plot_residuals, posterior, problem)


def population(size, timed):
    """Tumours that grow logistically under a drug: 8 or 200 animals, with six sizes each."""
    animals = {"small": 8, "large": 200}[size]
    rows = [{"animal": i, "time": 0, "dose": i % 4} for i in range(animals)]
    rows += [{"animal": i, "time": t, "measured": 1.0} for i in range(animals) for t in range(1, 7)]
    priors = {
        "r": po.priors.Varying(po.priors.LogNormal(-0.5, 0.3), sd=SPREAD, scale="log"),
        "kill": po.priors.Varying(po.priors.LogNormal(-1, 0.3), sd=SPREAD, scale="log"),
        "sigma": po.priors.LogUniform(0.05, 0.3),
    }
    model = "drug -> ; 0.5 * drug; tumour' = (r * (1 - tumour / 50) - kill * drug) * tumour"
    observe = {"size": po.noise.LogNormal("tumour", sd="sigma")}

    def build(data):
        text = f"{model}; tumour = 1"
        return po.from_model(text, data, priors, observe, group="animal", doses={"drug": "dose"})

    table = with_synthetic_data(build, pd.DataFrame(rows), observe, None)
    problem = timed("from_model", build, table)
    posterior = timed("infer", po.infer, problem, out="results")
    timed("group_summary", posterior.group_summary)
    timed("loo by group", posterior.loo, "group")
    twice = {"twice": {"doses": {"drug": {0: 2, 3: 2}}}}
    timed("predict, a new subject", po.predict, problem, posterior, conditions=twice)
    timed.figure(po.report.plot_groups, posterior)
    timed.figure(po.report.plot_group_fits, posterior, problem)
    timed.figure(po.report.plot_vpc, posterior, problem)
    timed("write_report", po.report.write_report, "report.html", posterior, problem)


def spike_count(theta, rng, angle):
    return rng.poisson(tuning(theta, angle))


def spike_density(theta, count, angle):
    mean = tuning(theta, angle)
    return (special.xlogy(count, mean) - mean - special.gammaln(count + 1))[:, 0]


def tuning(theta, angle):
    return theta[:, :1] * np.exp(theta[:, 1:] * np.cos(angle))


def trials(size, timed):
    """A neuron's spike counts at eight angles, in 40 or 400 trials."""
    count = {"small": 40, "large": 400}[size]
    prior = po.Prior({"rate": po.priors.LogUniform(1, 20), "depth": po.priors.Uniform(0, 2)})
    angles = np.resize(np.linspace(0, np.pi, 8), (count, 1))
    rng, truth = np.random.default_rng(1), np.tile([5.0, 0.8], (count, 1))
    x, other = (spike_count(truth, rng, angles) for _ in range(2))
    form = {"batched": True, "replicates": True, "covariates": angles}
    known = po.Problem(prior, spike_count, x, log_density=spike_density, **form)
    timed("loo", timed("infer, with log_density", po.infer, known).loo)
    problem = po.Problem(prior, spike_count, x, **form)
    timed("infer", po.infer, problem)
    trained = timed("train", po.train, problem)
    timed("trained.posterior(covariates=)", trained.posterior, other, covariates=angles)


def neurons(size, timed):
    """A population of 6 or 60 such neurons in Python, with 16 trials each."""
    count = {"small": 6, "large": 60}[size]
    rate = po.priors.Varying(po.priors.LogNormal(1.5, 0.5), sd=SPREAD, scale="log")
    prior = po.Prior({"rate": rate, "depth": po.priors.Uniform(0, 2)})
    rng, groups = np.random.default_rng(1), np.arange(count).repeat(16)
    angles = np.resize(np.linspace(0, np.pi, 8), (len(groups), 1))
    truth = np.column_stack([rng.lognormal(1.5, 0.3, count), np.full(count, 0.8)])
    x = spike_count(truth[groups], rng, angles)
    form = {"batched": True, "replicates": True, "covariates": angles, "groups": groups}
    known = po.Problem(prior, spike_count, x, log_density=spike_density, **form)
    timed("loo by group", timed("infer, with log_density", po.infer, known).loo, "group")
    timed("infer", po.infer, po.Problem(prior, spike_count, x, **form))


def discrete(size, timed):
    """A level that changes once in 20 steps, or three times in 120."""
    changes, steps = {"small": (1, 20), "large": (3, 120)}[size]
    when = po.priors.Integer(1, steps - 1)
    when = po.priors.Ordered(when, changes) if changes > 1 else [when]
    prior = po.Prior({"when": when, "level": po.priors.Normal(0, 2, shape=changes + 1)})

    def levels(theta):
        stage = (np.arange(steps) >= theta[:, :changes, None]).sum(axis=1)
        return np.take_along_axis(theta[:, changes:], stage, axis=1)

    def simulator(theta, rng):
        return rng.normal(levels(theta))

    def log_density(theta, x):
        return stats.norm.logpdf(x, levels(theta)).sum(axis=1)

    truth = [*np.linspace(0, steps, changes + 2)[1:-1].round(), *np.resize([-1, 1], changes + 1)]
    x = simulator(np.array([truth]), np.random.default_rng(1))[0]
    known = po.Problem(prior, simulator, x, batched=True, log_density=log_density)
    posterior = timed("infer, with log_density", po.infer, known)
    timed("probabilities", posterior.probabilities, "when[0]")
    timed("given", posterior.given, when=truth[:changes])
    timed("mode", posterior.mode)
    timed("infer", po.infer, po.Problem(prior, simulator, x, batched=True))


def raw_data(size, timed):
    """A dict of a noisy series and a blurred image: 100 steps and 8², or 2,000 and 32²."""
    steps, side = {"small": (100, 8), "large": (2000, 32)}[size]
    prior = po.Prior({"period": po.priors.Uniform(5, 20), "blur": po.priors.Uniform(0.3, 2)})
    waves = np.hypot(*np.meshgrid(np.fft.rfftfreq(side), np.fft.fftfreq(side)))

    def simulator(theta, rng):
        phase = np.cumsum(rng.normal(2 * np.pi / theta[:, :1], 0.2, (len(theta), steps)), axis=1)
        noise = np.fft.rfft2(rng.standard_normal((len(theta), side, side)))
        image = np.fft.irfft2(noise * np.exp(-20 * (theta[:, 1:, None] * waves) ** 2))
        return {"trace": rng.normal(np.sin(phase), 0.5), "image": image}

    first = simulator(np.array([[11.0, 0.9]]), np.random.default_rng(1))
    problem = po.Problem(prior, simulator, {key: first[key][0] for key in first}, batched=True)
    posterior = timed("infer", po.infer, problem, simulations=4000)
    timed.figure(po.report.plot_training, posterior)


def files(size, timed):
    """Simulations of the growth curve: 1,000 or 50,000 in ten files, and in one workbook."""
    count = {"small": 1000, "large": 50_000}[size]
    problem = example("small")
    theta = problem.prior.sample(count, seed=1)
    x = problem.simulate(theta, seed=1)
    table = pd.DataFrame(np.hstack([theta, x]), columns=[*problem.prior.names, *"abcde"])
    table.to_excel("runs.xlsx", index=False)
    Path("jobs").mkdir()
    for job in range(10):
        table[job::10].to_csv(f"jobs/{job}.csv", index=False)
    for name, source in (("a folder", "jobs"), ("a workbook", "runs.xlsx")):
        timed(f"ABC from {name}", po.infer, problem, "abc-rejection", simulations_from=source)


def costly(size, timed):
    """The problems of the methods, checked by cross-validation, at 500 and then 1,000 runs."""
    options = {"check_simulations": 0, "out": "results", "overwrite": True}
    timed("infer(check_simulations=0)", po.infer, example(size), simulations=500, **options)
    timed("infer, twice the budget", po.infer, example(size), simulations=1000, **options)
