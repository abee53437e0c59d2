"""Submodels, in the same file or in others, are read with the same care as the main model."""

import pytest
from sbml_texts import K, document, edited, level_3, model_3, package, value_after_one

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import number, symbol
from posterity.kinetics.sbml import read_sbml

COMP = package("comp", "true")


def submodels(*references, more=""):
    members = (
        f'<comp:submodel comp:id="s{k}" comp:modelRef="{name}" {more}/>'
        for k, name in enumerate(references)
    )
    return f"<comp:listOfSubmodels>{''.join(members)}</comp:listOfSubmodels>"


def composed(*definitions, source=None, main=None):
    rest = f"<comp:listOfModelDefinitions>{''.join(definitions)}</comp:listOfModelDefinitions>"
    if source:
        rest += f"""<comp:listOfExternalModelDefinitions><comp:externalModelDefinition
comp:id="part" comp:source="{source}"/></comp:listOfExternalModelDefinitions>"""
    return document(f'<model id="whole">{main or submodels("part")}</model>{rest}', 3, 2, COMP)


def definition(name="part", **parts):
    return model_3(tag="comp:modelDefinition", name=name, **parts)


@pytest.mark.parametrize("source", ["in here/part.xml", "file:in%20here/part.xml"])
def test_another_file_may_have_faulty_drawings_and_files_of_its_own(tmp_path, source):
    (folder := tmp_path / "in here").mkdir()
    (folder / "part.xml").write_text(composed(source="inner.xml"))
    drawing = "<layout:listOfLayouts><layout:nonsense/></layout:listOfLayouts>"
    (folder / "inner.xml").write_text(level_3(last=drawing, header=package("layout")))
    assert value_after_one(tmp_path, composed(source=source), "s0__s0__x") == pytest.approx(3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (level_3("<cn>1,5</cn>"), "part.xml, line 9: '1,5'"),
        (edited(level_3(), 'size="1"', 'volume="2"'), "part.xml, line 3: .*'volume'"),
        (level_3()[:300], "part.xml: not valid XML"),
        (composed(source="model.xml"), "contains itself"),
        (composed(source="https://example.invalid/a.xml"), "is not a file on this computer"),
    ],
    ids=["number", "attribute", "cut", "circle", "address"],
)
def test_a_fault_in_another_file_is_named(tmp_path, text, message):
    (tmp_path / "part.xml").write_text(text)
    with pytest.raises(InputError, match=message):
        value_after_one(tmp_path, composed(source="part.xml"), "s0__x")


def test_an_unused_definition_cannot_refuse_the_model(tmp_path):
    text = composed(definition(), definition("spare", law="<cn>?</cn>"))
    assert value_after_one(tmp_path, text, "s0__x") == pytest.approx(3)


def test_models_that_double_at_each_level_are_refused_before_they_are_built(tmp_path):
    levels = [definition(f"m{k}", last=submodels(f"m{k + 1}", f"m{k + 1}")) for k in range(40)]
    with pytest.raises(InputError, match="limit of 3,000,000 elements"):
        value_after_one(tmp_path, composed(*levels, definition("m40"), main=submodels("m0")))


LOCAL = '<listOfLocalParameters><localParameter id="a" value="5"/></listOfLocalParameters>'
REPLACES_K = """<comp:listOfReplacedElements>
<comp:replacedElement comp:submodelRef="s0" comp:idRef="k"/></comp:listOfReplacedElements>"""


@pytest.mark.parametrize(
    ("inside", "more", "value"),
    [(REPLACES_K, "", 5 * 2), ("", 'comp:extentConversionFactor="a"', 5 * 3 * 2)],
    ids=["replacement", "conversion factor"],
)
def test_a_local_parameter_does_not_hide_a_name_from_the_outer_model(tmp_path, inside, more, value):
    main = f"""<listOfParameters><parameter id="a" value="2" constant="true">{inside}</parameter>
</listOfParameters>{submodels("part", more=more)}"""
    part = definition(law=f"<apply><times/><ci>a</ci>{K}</apply>", local=LOCAL)
    assert value_after_one(tmp_path, composed(part, main=main), "s0__x") == pytest.approx(value)


def test_each_model_keeps_its_own_conversion_factor(tmp_path):
    part = edited(definition(), 'id="part"', 'id="part" conversionFactor="k"')
    assert value_after_one(tmp_path, composed(part), "s0__x") == pytest.approx(9)
    main = model_3(last=submodels("part"))
    text = edited(composed(definition()), f'<model id="whole">{submodels("part")}</model>', main)
    text = edited(text, 'id="m"', 'id="m" conversionFactor="k"')
    assert [value_after_one(tmp_path, text, x) for x in ("x", "s0__x")] == pytest.approx([9, 3])


def test_rate_of_is_refused_under_another_unit_of_time_however_deep_it_lies(tmp_path):
    rate_of = '<csymbol definitionURL="http://www.sbml.org/sbml/symbols/rateOf"/>'
    parts = [definition(last=submodels("inner"))]
    parts.append(definition("inner", law=f"<apply>{rate_of}{K}</apply>"))
    assert value_after_one(tmp_path, composed(*parts), "s0__s0__x") == 0
    text = composed(*parts, main=submodels("part", more='comp:timeConversionFactor="a"'))
    with pytest.raises(UnsupportedError, match="rateOf in a submodel with a timeConversionFactor"):
        value_after_one(tmp_path, text, "s0__x")


def test_a_local_parameter_of_a_submodel_is_exposed_by_its_own_name(tmp_path):
    (path := tmp_path / "model.xml").write_text(composed(definition(law="<ci>a</ci>", local=LOCAL)))
    model = read_sbml(path, exposed={"s0__r.a"})
    assert model.reactions["s0__r"].rate is symbol("s0__r.a")
    assert model.initial["s0__r.a"] is number(5)
