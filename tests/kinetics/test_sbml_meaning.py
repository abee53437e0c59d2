"""What bears on the dynamics is read rightly, or refused by name."""

import math

import pytest
from sbml_texts import (
    K,
    edited,
    level_1,
    level_2,
    level_3,
    package,
    value_after_one,
)

from posterity.errors import InputError, UnsupportedError

SYMBOLS = "http://www.sbml.org/sbml/symbols"
SMALL = """<listOfUnitDefinitions>
<unitDefinition id="ml"><listOfUnits><unit kind="litre" scale="-3"/></listOfUnits></unitDefinition>
<unitDefinition id="cc"><listOfUnits><unit kind="metre" scale="-2" exponent="3"/></listOfUnits>
</unitDefinition><unitDefinition id="minute"><listOfUnits><unit kind="second" multiplier="60"/>
</listOfUnits></unitDefinition></listOfUnitDefinitions>"""


def with_units(species="", law=""):
    return edited(
        level_2(first=SMALL, version=1),
        *('size="1"', 'size="1" units="ml"'),
        *('initialAmount="0"', f'initialAmount="0" {species}'),
        *("<kineticLaw>", f"<kineticLaw {law}>"),
    )


def standing_for(kind, meaning, body):
    return f"""<listOfFunctionDefinitions><functionDefinition id="f"><annotation><other xmlns="o"/>
<{kind} xmlns="http://sbml.org/annotations/{kind}" definition="{meaning}"/></annotation>
<math><lambda><bvar><ci>a</ci></bvar>{body}</lambda></math>
</functionDefinition></listOfFunctionDefinitions>"""


def without_dimensions(text):
    return edited(text, 'size="1"', 'spatialDimensions="0" size="4"')


RATE_OF = standing_for("symbols", "http://en.wikipedia.org/wiki/Derivative", "<notanumber/>")
RANDOM = standing_for("distribution", "http://www.uncertml.org/distributions/poisson", "<ci>a</ci>")
F_OF_K = f"<apply><ci>f</ci>{K}</apply>"
K_GROWS = '<listOfRules><rateRule variable="k"><math><cn>7</cn></math></rateRule></listOfRules>'
PI = '<parameter name="Pi" value="5"/><parameter name="inf" value="2"/>'

RIGHT = {
    "rational stoichiometry": (level_2(stoichiometry='<cn type="rational">2<sep/>5</cn>'), 1.2),
    "whole rational": (level_2(stoichiometry='<cn type="rational">4<sep/>1</cn>', version=1), 12),
    "e-notation": (level_2(stoichiometry='<cn type="e-notation">2.5<sep/>-1</cn>'), 0.75),
    "stoichiometry by formula": (level_2(stoichiometry=K), 9),
    "denominator": (level_1(reference='stoichiometry="2" denominator="5"'), 1.2),
    "denominator alone": (level_1(reference='denominator="4"'), 0.75),
    "rational rate": (level_3('<cn type="rational"> -1 <sep/> 8 </cn>'), -0.125),
    "long integer": (level_2('<cn type="integer">6000000000</cn>'), 6e9),
    "integer with an exponent": (level_2('<cn type="integer">1e3</cn>'), 1000),
    "needless apply": (level_2(f"<apply><apply><minus/>{K}</apply></apply>"), -3),
    "degree last": (level_2("<apply><root/><cn>8</cn><degree><cn>3</cn></degree></apply>"), 2),
    "base last": (level_2("<apply><log/><cn>8</cn><logbase><cn>2</cn></logbase></apply>"), 3),
    "phosphate": (level_1("Pi * inf + pi", PI), 10 + math.pi),
    "long integer in a text": (level_1("602214179000000000000000 / 1e23"), 6.02214179),
    "old functions": (level_1("log(k) + log10(100) + sqr(k) + ceil(0.5)"), math.log(3) + 12),
    "old precedence": (level_1("-k^2 + 2^k^2"), 9 + 64),
    "rule of type rate": (level_1(rules='<parameterRule name="k" formula="2" type="rate"/>'), 4),
    "volume rule": (level_1(rules='<compartmentVolumeRule compartment="c" formula="2"/>'), 1.5),
    "specie": (edited(level_1(version=1), "<species", "<specie", 'species="', 'specie="'), 3),
    "no dimensions, Level 2": (without_dimensions(level_2()), 3),
    "no dimensions, Level 3": (without_dimensions(level_3()), 0.75),
    "the same units": (with_units('spatialSizeUnits="cc"', 'timeUnits="second"'), 3),
    "rateOf by annotation": (level_2(F_OF_K, RATE_OF, K_GROWS), 7),
}


@pytest.mark.parametrize("case", RIGHT)
def test_it_is_read_rightly(tmp_path, case):
    text, value = RIGHT[case]
    assert value_after_one(tmp_path, text) == pytest.approx(value, rel=1e-9)


UNSUPPORTED = {
    "line 8: spatialSizeUnits='litre' differs from 'ml'": with_units('spatialSizeUnits="litre"'),
    "timeUnits='minute'": with_units(law='timeUnits="minute"'),
    "substanceUnits='item'.*species 'x'": with_units(law='substanceUnits="item"'),
    "base 16": level_2('<cn type="integer" base="16">10</cn>'),
    "rate law 'uui'": level_1("uui(x, k, k)"),
    "random function 'f'": level_2(F_OF_K, RANDOM),
    "csymbol .*distrib/normal": level_3(
        f'<apply><csymbol definitionURL="{SYMBOLS}/distrib/normal">n</csymbol>{K}{K}</apply>',
        header=package("distrib", "true"),
    ),
    "'r', which has no kinetic law": level_3("", version=2),
    "algebraic rule": level_1(rules='<algebraicRule formula="k +"/>'),
    "package 'qual'": level_3(last="<qual:listOfTransitions/>", header=package("qual")),
    "package 'spatial'": edited(
        level_3(header=package("spatial")), 'id="x"', 'id="x" spatial:isSpatial="true"'
    ),
    "package 'novel'": level_3(header=package("novel", "true")),
    "Level '3' Version '3'": level_3(version=3),
}
TWIN = f'<reaction id="r"><kineticLaw><math>{K}</math></kineticLaw></reaction></listOfReactions>'
LOCALS = '<listOfParameters><parameter id="k" value="1"/><parameter id="k" value="2"/>'
MALFORMED = {
    "line 8: '1,5' is not a finite number": level_2("<cn>1,5</cn>"),
    "'1/2' is not": level_2('<cn type="rational">1/2</cn>'),
    "'1<sep/>2' is not": level_2("<cn>1<sep/>2</cn>"),
    "'1<sep/>0' is not": level_2(stoichiometry='<cn type="rational">1<sep/>0</cn>'),
    "denominator for 'x'": level_1(reference='denominator="0"'),
    "cannot hold the text '2'": level_2(f"<apply><times/>2 {K}</apply>"),
    "<listOfRules> cannot hold the text": level_2(last="<listOfRules>k = 2</listOfRules>"),
    "cannot hold <times>, <ci>, <plus>": level_2(f"<apply><times/>{K}<plus/></apply>"),
    "cannot hold <log>, <logbase>": level_2(f"<apply><log/><logbase>{K}</logbase></apply>"),
    "formula '2 k' cannot be read": level_1("2 k"),
    r"formula 'k\*\*2' cannot": level_1(rules='<parameterRule name="k" formula="k**2"/>'),
    "levels of nesting": level_1("k+" * 200_000 + "k"),
    "'r' is used twice": edited(level_2(), "</listOfReactions>", TWIN),
    "'k' is used twice": edited(level_2(), "</math>", f"</math>{LOCALS}</listOfParameters>"),
    "'c' is used twice": edited(level_2(), 'size="1"/>', 'size="1"/><compartment id="c"/>'),
    "both an initial amount and": edited(level_2(), 'id="x"', 'id="x" initialConcentration="1"'),
    "'size' of <compartment> is blank": edited(level_2(), 'size="1"', 'size=""'),
    "<rateRule> has no <math>": level_3(last='<listOfRules><rateRule variable="k"/></listOfRules>'),
    "line 3: .*'volume'": edited(level_2(), 'size="1"', 'volume="1"'),
    "hasOnlySubstanceUnits": edited(level_3(), 'hasOnlySubstanceUnits="false"', ""),
    "unknown namespace": level_2(last=edited(K_GROWS, "<listOfRules", '<listOfRules xmlns="a"')),
    "defined outside the file": '<!DOCTYPE sbml [<!ENTITY more SYSTEM "more.xml">]>'
    + level_2(last="&more;"),
    "not valid XML": '<?xml version="1.0" encoding="Klingon"?>' + level_2(),
}


@pytest.mark.parametrize("message", [*UNSUPPORTED, *MALFORMED])
def test_it_is_refused_by_name(tmp_path, message):
    with pytest.raises(InputError, match=f"model.xml: .*{message}") as caught:
        value_after_one(tmp_path, (UNSUPPORTED | MALFORMED)[message])
    assert isinstance(caught.value, UnsupportedError) == (message in UNSUPPORTED)
