"""Options that several commands share, each described once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from posterity.simulation import Problem

ProblemPath = Annotated[str, Parameter(help="A PEtab YAML file, or file.py:name.")]
CheckSimulations = Annotated[
    int | None, Parameter(help="The most simulations to spend on the checks.")
]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Workers = Annotated[int | None, Parameter(help="Processes or threads; by default one a core.")]
Timeout = Annotated[
    float | None, Parameter(help="Seconds after which one simulation counts as failed.")
]
Json = Annotated[bool, Parameter(negative=(), help="Print JSON in place of the table.")]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace results that are there already.")]
Scheduler = Annotated[
    str | None, Parameter(help="The address of a Dask scheduler whose workers do the simulating.")
]
SimulationsFrom = Annotated[
    list[Path] | None,
    Parameter(
        negative=(),
        help="Simulations from the prior: a CSV, Parquet or NPZ file, a folder of them, or a "
        "quoted pattern. Repeat it for several.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True)
class RunFlags:
    """What `infer`, `train` and `compare` all take, under the same names in Python."""

    simulations: Annotated[
        int | None, Parameter(help="The most simulations, or likelihoods, to spend on the fit.")
    ] = None
    check_simulations: CheckSimulations = None
    seed: Seed = 0
    workers: Workers = None
    max_time: Annotated[
        float | None, Parameter(help="Seconds after which the fit wraps up with what it has.")
    ] = None
    timeout: Timeout = None


@Parameter(name="*", group=Group("PEtab problems only"))
@dataclass(frozen=True)
class SolverFlags:
    """The options of `load`.

    Args:
        rtol: The ODE solver's relative tolerance.
        atol: The ODE solver's absolute tolerance.
        max_steps: The most solver steps in one period.
        dynamics: Run the model as ODEs (the default), or by Gillespie's method.
    """

    rtol: float | None = None
    atol: float | None = None
    max_steps: int | None = None
    dynamics: Literal["deterministic", "stochastic"] | None = None

    def load(self, problem: str) -> "Problem":
        from posterity.inference.loading import load

        return load(problem, **vars(self))


RUN, SOLVER = RunFlags(), SolverFlags()
