"""How often the default verdict passes the exact posterior, and posteriors with a planted error.

    python benchmarks/planted_errors.py [--repeats 100]

Every repeat has a new observation and seed. The posterior is a plain function, so the checks see
neither its density nor a likelihood. Errors lie in the first coordinate, or the first pair.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np

import posterity as po

ERRORS = ("none", "shifted", "narrow", "wide", "correlation", "mode", "prior")
SETTINGS = ((2, 0.0), (10, 0.0), (2, 1000.0), (10, 1000.0))


@dataclass
class Model:
    """θ ~ N(offset, I), seen with normal noise.

    The posterior's standard deviations are 0.7 of the prior's, and the first two parameters have a
    correlation of 0.8. With `folded`, the first is seen only as its distance from the offset,
    which gives two equal modes.
    """

    dim: int
    offset: float = 0.0
    folded: bool = False

    def __post_init__(self):
        self.covariance = 0.5 * np.eye(self.dim)
        if self.folded:
            self.covariance[0, 0] = 0.01
        else:
            self.covariance[0, 1] = self.covariance[1, 0] = 0.4
        precision = np.linalg.inv(self.covariance) - np.eye(self.dim)
        self.gain = self.covariance @ precision
        self.noise = np.linalg.cholesky(np.linalg.inv(precision))
        self.root = np.linalg.cholesky(self.covariance)

    def simulate(self, theta, rng):
        x = theta - self.offset + rng.standard_normal(theta.shape) @ self.noise.T
        if self.folded:
            x[:, 0] = np.abs(x[:, 0])
        return x + self.offset

    def problem(self, seed):
        prior = po.Prior({f"p{i + 1}": po.priors.Normal(self.offset, 1) for i in range(self.dim)})
        rng = np.random.default_rng([seed, 1])
        observed = self.simulate(prior.sample(1, rng), rng)[0]
        return po.Problem(prior, self.simulate, observed, batched=True)

    def posterior(self, error="none"):
        def draw(x, n, rng):
            mean, z = self.gain @ (x - self.offset), rng.standard_normal((n, self.dim))
            deviation, sd = z @ self.root.T, np.sqrt(np.diag(self.covariance))
            if error == "correlation":
                deviation = z * sd
            deviation[:, 0] *= {"narrow": 0.7, "wide": 1.5}.get(error, 1)
            theta = mean + deviation
            if error == "shifted":
                theta[:, 0] += 0.5 * sd[0]
            if error == "prior":
                theta[:, 0] = rng.standard_normal(n)
            if self.folded and error != "mode":
                theta[:, 0] *= rng.choice([-1, 1], n)
            return theta + self.offset

        return draw


def passes(dim, offset, error, repeats, folded=False):
    model = Model(dim, offset, folded or error == "mode")
    verdicts = (
        po.check(model.posterior(error), model.problem(seed), seed=seed, workers=1)
        for seed in range(repeats)
    )
    return sum(verdict.status == "passed" for verdict in verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=100)
    repeats = parser.parse_args().repeats
    rows = [(error, error, False) for error in ERRORS]
    rows.insert(1, ("none, two modes", "none", True))
    print(f"| Error (passes of {repeats}) |", *(f"d={d}, at {at:g} |" for d, at in SETTINGS))
    print("|---|" + "--:|" * len(SETTINGS))
    for label, error, folded in rows:
        counts = [passes(dim, offset, error, repeats, folded) for dim, offset in SETTINGS]
        print(f"| {label} |", *(f"{count} |" for count in counts), flush=True)
    print(f"{time.process_time() / (len(rows) * len(SETTINGS) * repeats):.2f} CPU s a check")


if __name__ == "__main__":
    main()
