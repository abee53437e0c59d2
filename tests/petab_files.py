"""Small PEtab problems written to a folder. Tables are given with | between the cells.

Unless told otherwise a problem is "Decay": x' = −k x with x(0) = 1, observing x.
"""

from pathlib import Path

import libsbml
import yaml

import posterity

DEMO = Path(posterity.__file__).parent / "cli" / "demo_problem" / "problem.yaml"


def sbml(species, parameters, reactions=(), rates=None, rules=None, initial=None):
    """A model in one compartment, "cell", of size 1. A reaction is (reactant, product, rate)."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    rates, rules = rates or {}, rules or {}
    _made(model.createCompartment(), Id="cell", Size=1.0, Constant=True)
    flags = dict.fromkeys(("HasOnlySubstanceUnits", "BoundaryCondition", "Constant"), False)
    for name, value in species.items():
        made = _made(model.createSpecies(), Id=name, Compartment="cell", **flags)
        made.setInitialConcentration(value)
    for name, value in parameters.items():
        constant = name not in {*rates, *rules}
        _made(model.createParameter(), Id=name, Value=float(value), Constant=constant)
    for index, (reactant, product, rate) in enumerate(reactions):
        reaction = _made(model.createReaction(), Id=f"r{index}", Reversible=False)
        for name, create in (
            (reactant, reaction.createReactant),
            (product, reaction.createProduct),
        ):
            if name:
                _made(create(), Species=name, Stoichiometry=1.0, Constant=True)
        _made(reaction.createKineticLaw(), Math=libsbml.parseL3Formula(rate))
    for formulas, create in ((rates, model.createRateRule), (rules, model.createAssignmentRule)):
        for name, formula in formulas.items():
            _made(create(), Variable=name, Math=libsbml.parseL3Formula(formula))
    for name, formula in (initial or {}).items():
        _made(model.createInitialAssignment(), Symbol=name, Math=libsbml.parseL3Formula(formula))
    return libsbml.writeSBMLToString(document)


def _made(element, **attributes):
    for name, value in attributes.items():
        getattr(element, f"set{name}")(value)
    return element


DECAY = sbml({"x": 1}, {"k": 1}, [("x", None, "k * x")])

_DEFAULTS = {
    1: {
        "parameters": """parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate
                         k|log10|0.01|100|0.5|1""",
        "conditions": "conditionId\nc",
        "observables": "observableId|observableFormula|noiseFormula\ny|x|0.1",
        "measurements": """observableId|simulationConditionId|time|measurement
                           y|c|1|0.6
                           y|c|2|0.4""",
    },
    2: {
        "parameters": "parameterId|lowerBound|upperBound|nominalValue|estimate\nk|0|10|0.5|true",
        "observables": "observableId|observableFormula|noiseFormula\ny|x|0.1",
        "measurements": "observableId|time|measurement\ny|1|0.6\ny|2|0.4",
    },
}


def tsv(text):
    """Tab-separated text."""
    return "".join(line.strip().replace("|", "\t") + "\n" for line in text.strip().splitlines())


def write_problem(folder, version=1, model=DECAY, **tables):
    """Write a problem and return its YAML file. In version 2 `model` may be a dict of models."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for kind, text in {**_DEFAULTS[version], **tables}.items():
        (folder / f"{kind}.tsv").write_text(tsv(text), encoding="utf-8")
        files[f"{kind.removesuffix('s')}_files"] = [f"{kind}.tsv"]
    models = model if isinstance(model, dict) else {"model": model}
    for name, text in models.items():
        (folder / f"{name}.xml").write_text(text, encoding="utf-8")
    if version == 1:
        content = {"format_version": 1, "parameter_file": files.pop("parameter_files")[0]}
        content["problems"] = [{"sbml_files": ["model.xml"], **files}]
    else:
        listed = {name: {"location": f"{name}.xml", "language": "sbml"} for name in models}
        content = {"format_version": "2.0.0", "model_files": listed, **files}
    path = folder / "problem.yaml"
    path.write_text(yaml.safe_dump(content), encoding="utf-8")
    return path
