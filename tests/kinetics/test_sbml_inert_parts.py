"""Faults in what cannot bear on the dynamics refuse no model."""

import pytest
from sbml_texts import PACKAGES, K, edited, level_2, level_3, package, value_after_one

from posterity.errors import InputError

DRAWING = package("layout") + package("render")
BAD_LAYOUT = """<layout:listOfLayouts><layout:layout layout:id="1 a"><layout:dimensions
layout:width="wide"/><render:listOfRenderInformation><render:nonsense/>
</render:listOfRenderInformation></layout:layout></layout:listOfLayouts>"""
OLD_LAYOUT = """<annotation><listOfLayouts xmlns="http://projects.eml.org/bcb/sbml/level2">
<layout><dimensions width="wide"/></layout></listOfLayouts></annotation>"""
BAD_UNITS = """<listOfUnitDefinitions><unitDefinition id="per hour"><listOfUnits>
<unit kind="hours" exponent="-"/></listOfUnits></unitDefinition></listOfUnitDefinitions>"""
BAD_FUNCTION = """<listOfFunctionDefinitions><functionDefinition id="f">
<math><lambda><apply><int/></apply><cn>1,5</cn></lambda></math>
</functionDefinition></listOfFunctionDefinitions>"""
IDLE_EVENT = """<listOfEvents><event id="2nd dose"><trigger><math><false/></math></trigger>
<listOfEventAssignments/></event></listOfEvents>"""
PARAMETERS = '<listOfParameters><parameter id="k" value="3"/></listOfParameters>'

FAULTS = {
    "layout": level_3(last=BAD_LAYOUT, header=DRAWING),
    "layout said to be required": level_3(header=package("layout", "true")),
    "layout without its flag": level_3(header=f'xmlns:layout="{PACKAGES}/layout/version1"'),
    "layout undeclared": level_3(last=BAD_LAYOUT),
    "packages in Level 2": level_2(header=DRAWING + package("fbc")),
    "layout in an annotation": level_2(first=OLD_LAYOUT),
    "groups": level_3(
        last="<groups:listOfGroups><a/></groups:listOfGroups>", header=package("groups")
    ),
    "chemical formula": edited(
        level_3(header=package("fbc")), 'id="x"', 'id="x" fbc:charge="two" fbc:chemicalFormula="?"'
    ),
    "an optional package": level_3(last="<novel:things/>", header=package("novel")),
    "an unused package": level_3(header=package("distrib", "true")),
    "notes of plain text, twice": level_3(first="<notes>a</notes><notes><b>b</b></notes>"),
    "annotations": level_2(first="<annotation>text<a/><a/><cell:b/></annotation><annotation/>"),
    "deep annotation": level_2(first=f"<annotation>{'<a>' * 50_000}{'</a>' * 50_000}</annotation>"),
    "annotated formula": level_2(
        f"<semantics>{K}<annotation-xml><a/></annotation-xml></semantics>"
    ),
    "labels": edited(level_2(), 'id="m"', 'id="my model" metaid="1" sboTerm="62"'),
    "label of an event": level_2(last=IDLE_EVENT),
    "units": edited(level_2(first=BAD_UNITS), 'value="3"', 'value="3" units="1/h"'),
    "units of a number": level_2('<cn units="mole">3</cn>'),
    "modifiers": edited(
        level_2(), "<kineticLaw>", "<listOfModifiers><a/></listOfModifiers><kineticLaw>"
    ),
    "empty lists": level_2(first="<listOfFunctionDefinitions/>", last="<listOfEvents/>"),
    "order of lists": edited(level_2(), PARAMETERS, "", "</model>", f"{PARAMETERS}</model>"),
    "an unused function": level_2(first=BAD_FUNCTION),
    "idle flags left out": edited(level_3(), ' constant="true"', "", ' fast="false"', ""),
    "a flag of the version before": level_3(version=2),
    "another program's attribute": edited(level_2(), 'id="k"', 'xmlns:a="a" a:value="9" id="k"'),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_cannot_matter(tmp_path, fault):
    assert value_after_one(tmp_path, FAULTS[fault]) == pytest.approx(3)


def test_a_fault_that_matters_is_found_on_its_line_behind_one_that_does_not(tmp_path):
    text = edited(level_3(first=BAD_LAYOUT, header=DRAWING), 'value="3"', 'value="3,5"')
    line = text[: text.index("3,5")].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}: .*value"):
        value_after_one(tmp_path, text)


def test_a_faulty_function_matters_once_it_is_used(tmp_path):
    with pytest.raises(InputError, match="<lambda> cannot hold"):
        value_after_one(tmp_path, level_2("<apply><ci>f</ci></apply>", BAD_FUNCTION))
