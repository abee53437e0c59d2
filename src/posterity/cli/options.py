"""Options that several commands share, each described once."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

ProblemPath = Annotated[str, Parameter(help="A PEtab YAML file, or file.py:name.")]
Simulations = Annotated[
    int | None,
    Parameter(help="The most simulations, or likelihoods, to spend on the fit."),
]
CheckSimulations = Annotated[
    int | None, Parameter(help="The most simulations to spend on the checks.")
]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Workers = Annotated[int | None, Parameter(help="Processes or threads; by default one a core.")]
MaxTime = Annotated[
    float | None, Parameter(help="Seconds after which the fit wraps up with what it has.")
]
Timeout = Annotated[
    float | None, Parameter(help="Seconds after which one simulation counts as failed.")
]
Rtol = Annotated[float | None, Parameter(help="The ODE solver's relative tolerance.")]
Atol = Annotated[float | None, Parameter(help="The ODE solver's absolute tolerance.")]
MaxSteps = Annotated[int | None, Parameter(help="The most solver steps in one period.")]
Dynamics = Annotated[
    Literal["deterministic", "stochastic"] | None,
    Parameter(help="Run a PEtab model as ODEs (the default), or by Gillespie's method."),
]
Json = Annotated[bool, Parameter(negative=(), help="Print JSON in place of the table.")]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace results that are there already.")]
Scheduler = Annotated[
    str | None, Parameter(help="The address of a Dask scheduler whose workers do the simulating.")
]
SimulationsFrom = Annotated[
    Path | None, Parameter(help="A CSV, Parquet or NPZ file of simulations from the prior.")
]
