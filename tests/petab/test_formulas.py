import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from posterity.errors import InputError
from posterity.formulas.expressions import TIME, number, substitute, symbol
from posterity.formulas.parsing import MAX_NESTING, parse

VALUES = {"a": 0.7, "b": 1.9, "c": 3.1}


def value(text, time=0.0):
    known = {symbol(name): number(x) for name, x in VALUES.items()} | {TIME: number(time)}
    (result,) = substitute([parse(text).expr], known)
    assert result.op == "number"
    return result.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2", -0.49),
        ("2^b^2", 2 ** (1.9**2)),
        ("2^-a * 4", 4 * 2**-0.7),
        ("c - b - a", 0.5),
        ("c / b / a", 3.1 / 1.9 / 0.7),
        ("b**2 + .5", 4.11),
        ("log(c, b)", math.log(3.1, 1.9)),
        ("log10 (c) + log(c)", math.log10(3.1) + math.log(3.1)),
        ("2 * (b > a) + (b < a)", 2),
        ("piecewise(1, a - 0.7, 2, b, 3)", 2),
        ("true || false && false", 0),
        ("!a + 1", 1),
        ("3 * time", 6),
    ],
)
def test_values(text, expected):
    assert value(text, time=2) == pytest.approx(expected)


def test_names_include_those_that_cancel_and_follow_aliases():
    assert parse("0 * a + alias * time + log", {"alias": "b"}).names == ("a", "b", "log")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a +", "ends where a value"),
        ("(a", "never closed"),
        ("a)", "where an operator should be, at character 2"),
        ("2 a", "where an operator"),
        ("0,5 * a", "decimals take a point"),
        ("erf(a)", "no function 'erf'"),
        ("min(a)", "takes 2 argument"),
        ("piecewise(a, b)", "pairs of value and condition"),
        ("__import__('os')", "no function"),
        ("a.b", "where an operator"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_deep_and_long_formulas_are_read():
    assert value("(" * 1_000 + "a" + " + b)" * 1_000) == pytest.approx(1900.7)
    assert value(" + ".join(["b"] * 10_000)) == pytest.approx(19_000)


@pytest.mark.parametrize("opening", ["(", "-", "a^", "exp("])
def test_nesting_past_the_limit_is_refused(opening):
    with pytest.raises(InputError, match="nested deeper than the limit"):
        parse(opening * (MAX_NESTING + 1) + "a")


def test_a_tower_of_powers_overflows_rather_than_hangs():
    assert value("9^9^9^9^9") == math.inf


# Every part stays positive, so that no formula leaves the real numbers.
positive_formulas = st.recursive(
    st.sampled_from([*VALUES, "2", "0.5", "1.5e-1"]),
    lambda part: st.one_of(
        st.tuples(part, st.sampled_from([" + ", "*", " / "]), part).map("".join),
        st.tuples(part, st.sampled_from(["^a", "^-a", "^0.5^b"])).map("({0[0]}){0[1]}".format),
        st.tuples(st.sampled_from(["sqrt", "tanh", "arcsinh", ""]), part).map(
            "{0[0]}({0[1]})".format
        ),
        st.tuples(part, part).map("max({0[0]}, c - {0[1]})".format),
        st.tuples(part, part).map("piecewise({0[0]}, a < b && !(c < b), {0[1]})".format),
    ),
    max_leaves=8,
)


@given(positive_formulas)
def test_agrees_with_the_petab_library(text):
    from petab.v1.math import sympify_petab

    theirs = sympify_petab(text)
    expected = theirs.subs({name: VALUES[str(name)] for name in theirs.free_symbols})
    assert value(text) == pytest.approx(float(expected), rel=1e-10)


@given(st.lists(st.sampled_from([*"ab12.e+-*/^(),<=!&| é", "min(", "piecewise(", "inf"])))
def test_any_text_is_read_or_refused(pieces):
    text = "".join(pieces)
    try:
        parsed = parse(text)
    except InputError:
        return
    assert parse(f"({text})").expr is parsed.expr


@pytest.mark.suite
def test_the_formula_tests_of_the_petab_suite(suites):
    cases = yaml.safe_load((suites / "petab-cases" / "math_tests.yaml").read_text())["cases"]
    assert len(cases) > 90
    for case in cases:
        text, expected = str(case["expression"]), case["expected"]
        if expected == "a * b":
            assert parse(text).expr is symbol("a") * symbol("b")
        else:
            assert value(text) == pytest.approx(float(expected), rel=1e-14), text
