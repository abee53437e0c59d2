"""One small model in each level of SBML: x is made at the rate of its one reaction's law."""

from kinetic_models import solved

from posterity.kinetics.sbml import read_sbml

PACKAGES = "http://www.sbml.org/sbml/level3/version1"
K = "<ci>k</ci>"


def document(body, level, version, header=""):
    path = {1: "", 2: f"/version{version}" if version > 1 else "", 3: f"/version{version}/core"}
    return (
        f'<sbml xmlns="http://www.sbml.org/sbml/level{level}{path[level]}" level="{level}" '
        f'version="{version}" {header}>\n{body}</sbml>'
    ).replace("<math>", '<math xmlns="http://www.w3.org/1998/Math/MathML">')


def level_1(formula="k", parameters="", rules="", reference="", version=2):
    body = f"""<model name="m"><listOfCompartments><compartment name="c"/></listOfCompartments>
<listOfSpecies><species name="x" compartment="c" initialAmount="0"/></listOfSpecies>
<listOfParameters><parameter name="k" value="3"/>{parameters}</listOfParameters>
{rules and f"<listOfRules>{rules}</listOfRules>"}<listOfReactions><reaction name="r">
<listOfProducts><speciesReference species="x" {reference}/></listOfProducts>
<kineticLaw formula="{formula}"/></reaction></listOfReactions></model>"""
    return document(body, 1, version)


def level_2(law=K, first="", last="", stoichiometry="", version=4, header=""):
    count = stoichiometry and f"<stoichiometryMath><math>{stoichiometry}</math></stoichiometryMath>"
    body = f"""<model id="m">{first}
<listOfCompartments><compartment id="c" size="1"/></listOfCompartments>
<listOfSpecies><species id="x" compartment="c" initialAmount="0"/></listOfSpecies>
<listOfParameters><parameter id="k" value="3"/></listOfParameters>
<listOfReactions><reaction id="r">
<listOfProducts><speciesReference species="x">{count}</speciesReference></listOfProducts>
<kineticLaw><math>{law}</math></kineticLaw></reaction></listOfReactions>{last}</model>"""
    return document(body, 2, version, header)


def model_3(law=K, first="", last="", tag="model", name="m", local=""):
    return f"""<{tag} id="{name}">{first}
<listOfCompartments><compartment id="c" size="1" constant="true"/></listOfCompartments>
<listOfSpecies><species id="x" compartment="c" initialAmount="0" constant="false"
  hasOnlySubstanceUnits="false" boundaryCondition="false"/></listOfSpecies>
<listOfParameters><parameter id="k" value="3" constant="true"/></listOfParameters>
<listOfReactions><reaction id="r" reversible="false" fast="false">
<listOfProducts><speciesReference species="x" stoichiometry="1" constant="true"/></listOfProducts>
<kineticLaw><math>{law}</math>{local}</kineticLaw></reaction></listOfReactions>{last}</{tag}>"""


def level_3(law=K, first="", last="", header="", version=1):
    return document(model_3(law, first, last), 3, version, header)


def package(name, required="false"):
    return f'xmlns:{name}="{PACKAGES}/{name}/version1" {name}:required="{required}" '


def edited(text, *changes):
    """The text with each (old, new) replacement, which must apply."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def value_after_one(folder, text, name="x"):
    """The symbol's value at time 1."""
    (path := folder / "model.xml").write_text(text, "utf-8")
    return solved(read_sbml(path), [name], [1])[0, 0]
