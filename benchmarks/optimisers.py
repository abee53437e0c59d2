"""The training loop's SOAP beside Optax's AdamW and Muon, at equal CPU time.

    pip install optax
    taskset -c 0 python benchmarks/optimisers.py [--tasks ...] [--pairs N] [--seeds ...]

SOAP runs with its defaults, and stops by itself. Each of the others then gets as many CPU seconds
on the same network and pairs, with gradient clipping, the same running average of the weights, and
a warm-up and cosine schedule that end with the time. On the first seed their rate, and then their
weight decay, are chosen by held-out loss; that tuning is not charged, and nor is any compiling.
The log density is the mean over 10,000 other pairs, in the parameters' own units.
"""

import argparse
import functools
import time

import equinox as eqx
import jax
import numpy as np
import optax
from sbibm_tasks import NAMES, Task

import posterity as po
from posterity.estimators import Scored, Training, train
from posterity.estimators.batches import RUN, epochs, taken
from posterity.estimators.compiled import compiled
from posterity.estimators.layers import is_fixed

ESTIMATOR = po.Estimator()
LOSS = Scored(ESTIMATOR.score)
RATES, DECAYS = (1e-3, 3e-3, 1e-2), (0.1, 0.02, 0.5)


def muon(rate, weight_decay):
    """On the last two axes of every array, with updates of the size of Adam's."""

    def axes(weights):
        return jax.tree.map(
            lambda each: optax.contrib.MuonDimensionNumbers(each.ndim - 2, each.ndim - 1), weights
        )

    return optax.contrib.muon(
        rate, weight_decay=weight_decay, muon_weight_dimension_numbers=axes, consistent_rms=0.2
    )


OPTIMISERS = {"AdamW": functools.partial(optax.adamw, b2=0.99), "Muon": muon}


def optimiser(name, rate, decay):
    return optax.chain(optax.clip_by_global_norm(5.0), OPTIMISERS[name](rate, weight_decay=decay))


@compiled
def mean_loss(weights, rest, batch):
    return LOSS(eqx.combine(weights, rest, is_leaf=is_fixed), batch, jax.random.key(0)).mean()


@functools.cache
def run_of_steps(name):
    def run(state, rest, batches, rate, decay):
        def step(state, batch):
            weights, average, moments, count = state
            network = functools.partial(eqx.combine, is_leaf=is_fixed)
            gradient = jax.grad(lambda w: LOSS(network(w, rest), batch, jax.random.key(0)).mean())
            updates, moments = optimiser(name, rate, decay).update(
                gradient(weights), moments, weights
            )
            weights = optax.apply_updates(weights, updates)
            average = optax.incremental_update(weights, average, 10 / (count + 10))
            return (weights, average, moments, count + 1), None

        return jax.lax.scan(step, state, batches)[0]

    return compiled(run)


def by_optax(name, rate, decay, prepared, seconds, seed):
    """The best held-out loss, its network, and the number of steps."""
    fitted, rows, held_out = prepared
    weights, rest = eqx.partition(fitted.network, eqx.is_inexact_array, is_leaf=is_fixed)
    state = weights, weights, optimiser(name, rate, decay).init(weights), np.float32(0)
    runs, run = epochs(rows, 256, np.random.default_rng(seed)), run_of_steps(name)
    held_out, decay = taken(held_out, np.arange(len(held_out["x"]))), np.float32(decay)
    state = jax.block_until_ready(run(state, rest, next(runs)[0], np.float32(rate / 10), decay))
    best, steps = (float(mean_loss(state[1], rest, held_out)), state[1]), RUN
    began = time.process_time()
    while (done := (time.process_time() - began) / seconds) < 1:
        now = rate * min(0.1 + done / 0.03, (1 + np.cos(np.pi * done)) / 2)
        state = jax.block_until_ready(run(state, rest, next(runs)[0], np.float32(now), decay))
        steps += RUN
        if (
            steps % (3 * RUN) == 0
            and (loss := float(mean_loss(state[1], rest, held_out))) < best[0]
        ):
            best = loss, state[1]
    return best[0], eqx.combine(best[1], rest, is_leaf=is_fixed), steps


def tuned(name, *task):
    """The rate and the decay with the least held-out loss, and their result."""
    found = {(rate, DECAYS[0]): by_optax(name, rate, DECAYS[0], *task) for rate in RATES}
    rate = min(found, key=lambda each: found[each][0])[0]
    found |= {(rate, decay): by_optax(name, rate, decay, *task) for decay in DECAYS[1:]}
    return min(found.items(), key=lambda item: item[1][0])


def compare(name, count, seeds):
    task, chosen = Task(name), {}
    test = task.pairs(10_000, 1000)
    for seed in seeds:
        prepared = ESTIMATOR.prepare(*task.pairs(count, seed), task.prior, seed)
        start, *rows = prepared
        train(start.network, LOSS, *rows, Training(max_steps=2 * RUN))
        began = time.process_time()
        network, history = train(start.network, LOSS, *rows, seed=seed)
        seconds = time.process_time() - began
        results = {"SOAP": (network, history.steps[-1])}
        for each in OPTIMISERS:
            if each in chosen:
                found = by_optax(each, *chosen[each], prepared, seconds, seed)
            else:
                chosen[each], found = tuned(each, prepared, seconds, seed)
            results["{}, rate {:g}, decay {:g}".format(each, *chosen[each])] = found[1:]
        for label, (network, steps) in results.items():
            density = -start.trained(network, history).score(*test)
            print(f"| {name} | {seed} | {seconds:.1f} | {label} | {steps:,} | {density:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=NAMES, default=["two_moons"])
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()
    print("| Task | Seed | CPU s | Optimiser | Steps | Log density |\n|---|--:|--:|---|--:|--:|")
    for name in arguments.tasks:
        compare(name, arguments.pairs, arguments.seeds)


if __name__ == "__main__":
    main()
