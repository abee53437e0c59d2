import math

import pytest
from kinetic_models import ode, solved, time_course

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import symbol, total
from posterity.kinetics import limits
from posterity.kinetics.sbml import read_sbml

DOCUMENT = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1">
<model name="Zerfall, 5 µM">{functions}
<listOfCompartments><compartment id="cell" size="2" constant="true"/></listOfCompartments>
<listOfSpecies><species id="x" compartment="cell" initialAmount="6" constant="false"
  hasOnlySubstanceUnits="false" boundaryCondition="false"/></listOfSpecies>
<listOfParameters><parameter id="k" value="99" constant="false"/></listOfParameters>{rules}
<listOfReactions><reaction id="decay" reversible="false" fast="{fast}">
<listOfReactants><speciesReference species="x" stoichiometry="1" constant="true"/></listOfReactants>
<kineticLaw><math>{law}</math>
<listOfLocalParameters><localParameter id="k" value="4"/></listOfLocalParameters>
</kineticLaw></reaction></listOfReactions>{events}
</model></sbml>"""
DECAY = "<apply><times/><ci>k</ci><ci>x</ci></apply>"
ONE = "<math><cn>1</cn></math>"
DELAY = '<csymbol definitionURL="http://www.sbml.org/sbml/symbols/delay">d</csymbol>'


def text(**parts):
    filled = {"law": DECAY, "fast": "false", "functions": "", "rules": "", "events": ""} | parts
    namespaced = '<math xmlns="http://www.w3.org/1998/Math/MathML">'
    return DOCUMENT.format(**filled).replace("<math>", namespaced)


def functions(**bodies):
    definitions = (
        f'<functionDefinition id="{name}"><math><lambda><bvar><ci>k</ci></bvar>{body}</lambda>'
        "</math></functionDefinition>"
        for name, body in bodies.items()
    )
    return f"<listOfFunctionDefinitions>{''.join(definitions)}</listOfFunctionDefinitions>"


def called(name, argument="<ci>k</ci>"):
    return f"<apply><ci>{name}</ci>{argument}</apply>"


def nested_sum(depth):
    return "<apply><plus/><cn>0</cn>" * depth + DECAY + "</apply>" * depth


def flat_sum(terms):
    return f"<apply><plus/>{DECAY}{'<cn>0</cn>' * terms}</apply>"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "modèle.xml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sbml(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        text(),
        "\ufeff" + text(),
        text().replace("\n", "\r\n"),
        text().partition("\n")[2],
        text(law=nested_sum(300)),
        text(law=nested_sum(limits.NESTING - 20)),
        text(law=flat_sum(limits.NESTING - 20)),
        text(functions=functions(f=called("g"), g="<ci>k</ci>"), law=called("f", DECAY)),
    ],
    ids=["plain", "mark", "crlf", "undeclared", "deep", "deepest", "longest", "functions"],
)
def test_decay_however_it_is_written(read, content):
    model = read(content)
    assert model.kinds == {
        "cell": "compartment",
        "x": "species",
        "k": "parameter",
        "decay": "computed",
    }
    assert solved(model, ["x"], [1])[0, 0] == pytest.approx(3 * math.exp(-2), rel=1e-6)


DOUBLING = {"f0": "<apply><sin/><ci>k</ci></apply>"} | {
    f"f{k + 1}": called(f"f{k}", called(f"f{k}")) for k in range(60)
}
BAD_FILES = {
    "not valid XML": text()[:400],
    "no element found": "",
    "line 1": "<html></html>",
    "levels of nesting": text(law=nested_sum(100_000)),
    "2,000 levels": text(law=flat_sum(100_000)),
    "function 'f' is not defined": text(law=called("f")),
    "'f' calls itself": text(functions=functions(f=called("f")), law=called("f")),
    "unknown compartment 'jar'": text().replace('compartment="cell"', 'compartment="jar"'),
    "unknown species 'z'": text().replace('species="x"', 'species="z"'),
    "'x' is used twice": text().replace('<parameter id="k"', '<parameter id="x"'),
    "operations in its formulas": text(functions=functions(**DOUBLING), law=called("f60")),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(read, message, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", 10_000)
    with pytest.raises(InputError, match=f"modèle.xml: .*{message}"):
        read(BAD_FILES[message])


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.xml: cannot be read"):
        read_sbml(tmp_path / "absent.xml")


def test_an_unknown_symbol(read):
    with pytest.raises(InputError, match="unknown symbol 'z'"):
        solved(read(text(law="<ci>z</ci>")), ["x"], [1])


DELAYED_EVENT = f"""<listOfEvents><event id="late" useValuesFromTriggerTime="true">
<trigger initialValue="true" persistent="true">{ONE}</trigger><delay>{ONE}</delay>
</event></listOfEvents>"""
REFUSED = {
    "fast reaction 'decay'": text(fast="true"),
    "algebraic rule": text(
        rules=f"<listOfRules><algebraicRule>{ONE}</algebraicRule></listOfRules>"
    ),
    "constraint": text(
        rules=f"<listOfConstraints><constraint>{ONE}</constraint></listOfConstraints>"
    ),
    "delay equation": text(law=f"<apply>{DELAY}<ci>x</ci><cn>1</cn></apply>"),
    "delay of the event late": text(events=DELAYED_EVENT),
}


@pytest.mark.parametrize("construct", REFUSED)
def test_other_constructs_are_refused_by_name(read, construct):
    with pytest.raises(UnsupportedError, match=construct):
        read(REFUSED[construct])


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("STATES", "states"),
        ("OPERATIONS", "Jacobian"),
        ("ELIMINATION_TERMS", "factorisation"),
        ("READOUT_OPERATIONS", "outputs"),
    ],
)
def test_limits_on_size(monkeypatch, limit, words):
    names = [f"x{k}" for k in range(20)]
    model = ode(dict.fromkeys(names, 1), **dict.fromkeys(names, total(map(symbol, names))))
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(InputError, match=f"limit of 10 .*{words}"):
        time_course(model, names, [1])
