"""Reading and running the cases of the SBML test suite."""

import csv

import numpy as np

from posterity.formulas.expressions import symbol
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.sbml import read_sbml
from posterity.kinetics.solver import Solver


class Case:
    def __init__(self, folder):
        self.model_file = sorted(folder.glob("*-sbml-*.xml"))[-1]
        lines = (folder / f"{folder.name}-settings.txt").read_text().splitlines()
        self.settings = {k: v.strip() for k, _, v in (line.partition(":") for line in lines)}
        with (folder / f"{folder.name}-results.csv").open() as file:
            header, *rows = filter(None, csv.reader(file))
        self.expected = dict(zip(map(str.strip, header), np.array(rows, float).T, strict=True))

    def names(self, setting):
        return self.settings.get(setting, "").replace(",", " ").split()

    def solver(self, dynamics="deterministic"):
        model = read_sbml(self.model_file)
        start, duration, steps = (float(self.settings[k]) for k in ("start", "duration", "steps"))
        times = start + duration * np.arange(steps + 1) / steps
        output = Output([self._formula(model, name) for name in self.names("variables")])
        readings = [Reading(0, time, 0) for time in times]
        design = Design([], [Experiment([Period(0.0)])], [output], readings)
        return Solver.build(model, design, dynamics)

    def _formula(self, model, name):
        species = model.species.get(name)
        if species and species.is_amount and name in self.names("concentration"):
            return symbol(name) / species.compartment
        if species and not species.is_amount and name in self.names("amount"):
            return symbol(name) * species.compartment
        return symbol(name)
