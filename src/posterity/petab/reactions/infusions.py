"""Infusions as PEtab can state them: the model gains an input rate, which the periods change."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics.model import Model
from posterity.petab.reactions.arguments import Arguments
from posterity.petab.reactions.doses import Dose


def rate_name(target: str) -> str:
    """The parameter that holds the amount that is infused into the target in a unit of time."""
    return f"{target}_infusion"


def as_boluses(doses: Iterable[Dose]) -> list[Dose]:
    """Each start and end of an infusion becomes a step in its target's rate."""
    found: list[Dose] = []
    changes: dict[str, dict[float, list[Dose]]] = defaultdict(lambda: defaultdict(list))
    for dose in doses:
        if dose.rate:
            changes[dose.target][dose.time].append(dose)
            changes[dose.target][dose.end].append(dose)
        else:
            found.append(dose)
    for target, by_time in changes.items():
        running, rate = list[Dose](), 0.0
        for time, own in sorted(by_time.items()):
            running = [each for each in (*running, *own) if each.end > time]
            # Summed as the solver sums it, so that the rate returns to exactly 0.
            if step := math.fsum(each.rate for each in running) - rate:
                rate += step
                found.append(Dose(own[0].row, time, rate_name(target), step, is_implied=True))
    return found


def with_infusions(
    path: Path, model: Model, targets: Iterable[str], arguments: Arguments, scratch: Path
) -> Path:
    """Write the model at `path` to `scratch`, with an input rate for each of the targets."""
    import libsbml

    from posterity.kinetics.sbml.document import open_document

    document = open_document(path)
    sbml, taken = document.getModel(), {*model.kinds, *arguments.parameters, *arguments.inputs}
    for target in targets:
        rate, species = rate_name(target), model.species.get(target)
        for name in sorted(taken & {rate, _reaction_name(target)}):
            raise InputError(f"model: rename '{name}', since the infusion of '{target}' needs it")
        parameter = sbml.createParameter()
        parameter.setId(rate)
        parameter.setValue(0)
        parameter.setConstant(True)
        if target in model.rates:
            size = 1 if species is None or species.is_amount else species.compartment
            total = libsbml.parseL3Formula(f"old + {rate} / {size}")
            total.replaceChild(0, sbml.getRule(target).getMath().deepCopy(), True)
            sbml.getRule(target).setMath(total)
        elif species is not None and _is_open(sbml, sbml.getSpecies(target)):
            _add_inflow(sbml, target, libsbml.parseL3Formula(rate))
        else:
            raise UnsupportedError(
                f"doses: '{target}' cannot be infused, since it has no differential equation, "
                "and a reaction could not add a plain amount to it"
            )
    scratch.write_bytes(libsbml.writeSBMLToString(document).encode())
    return scratch


def _reaction_name(target: str) -> str:
    return f"{target}_inflow"


def _is_open(sbml: Any, species: Any) -> bool:
    """Whether a reaction adds to the species just what its rate says."""
    is_converted = species.getConversionFactor() or sbml.getConversionFactor()
    return not (species.getBoundaryCondition() or species.getConstant() or is_converted)


def _add_inflow(sbml: Any, target: str, rate: Any) -> None:
    reaction = sbml.createReaction()
    reaction.setId(_reaction_name(target))
    reaction.setReversible(False)
    reaction.createKineticLaw().setMath(rate)
    product = reaction.createProduct()
    product.setSpecies(target)
    product.setStoichiometry(1)
    product.setConstant(True)
