"""Problems from reactions and a table, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from petab_files import DECAY
from scipy import stats

import posterity as po
from posterity import archive
from posterity.noise import LogNormal, NegativeBinomial, Normal, Poisson, StudentT
from posterity.petab import unbundle
from posterity.priors import LogUniform, Uniform

ORAL = "Gut -> Central; ka * Gut \n Central -> ; CL / V * Central \n V := weight / 10"
TABLE = """subject,time,amount,wt,conc (mg/L)
1,0,100,70,
1,1,,70,8.1
1,12,50,70,
1,13,,70,7.5
-IPTG,0,,50,<0.5
-IPTG,2,80,,
-IPTG,3,,,9
-IPTG,48,,,<0.5
absent,0,10,60,
"""
PRIORS = {"ka": LogUniform(0.1, 10), "CL": po.priors.LogNormal(0, 1), "sigma": Uniform(0, 3)}
ARGUMENTS = {
    "priors": PRIORS,
    "observe": {"conc (mg/L)": Normal("Central / V", sd="sigma")},
    "group": "subject",
    "inputs": {"weight": "wt"},
    "doses": {"Gut": "amount"},
}
THETA = np.array([1.2, 0.9, 0.7])
K, DECAYING = {"k": Uniform(0, 2)}, "x -> ; k * x"
X = {"y": Normal("x", sd=1)}


def bateman(ka, cl, volume, time, doses):
    k, since = cl / volume, np.maximum(time - np.array(list(doses)), 0)
    shapes = ka / (ka - k) * (np.exp(-k * since) - np.exp(-ka * since))
    return shapes @ list(doses.values()) / volume


def oral_values(ka, cl, _):
    first = [bateman(ka, cl, 7, time, {0: 100, 12: 50}) for time in (1, 13)]
    return np.array(first + [bateman(ka, cl, 5, time, {2: 80}) for time in (0, 3, 48)])


def oral_terms(theta):
    law = stats.norm(oral_values(*theta), theta[2])
    return np.where([0, 0, 1, 0, 1], law.logcdf(0.5), law.logpdf([8.1, 7.5, 0.5, 9, 0.5]))


def written(folder, text, name="data.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.fixture(scope="module")
def oral(tmp_path_factory):
    return po.from_model(ORAL, written(tmp_path_factory.mktemp("oral"), TABLE), **ARGUMENTS)


def test_groups_inputs_doses_and_censored_cells(oral):
    assert oral.prior.names == ("ka", "CL", "sigma")
    assert oral.layout.conditions == ("1", "1", "-IPTG", "-IPTG", "-IPTG")
    assert oral.data_names[0] == "conc (mg/L)[1, t=1]"
    assert oral.predict(THETA) == pytest.approx(oral_values(*THETA), rel=1e-5, abs=1e-6)
    assert oral.pointwise_log_likelihood(THETA) == pytest.approx(oral_terms(THETA), rel=1e-4)
    steps = 1e-6 * np.eye(3)
    slopes = [(oral_terms(THETA + h) - oral_terms(THETA - h)).sum() / 2e-6 for h in steps]
    assert oral.gradient(THETA) == pytest.approx(slopes, rel=1e-3)


def test_it_predicts_for_a_group_under_a_new_condition(oral):
    conditions = {"slow": {"CL": "CL / 2"}}
    found = po.predict(oral, THETA[None], times=[13], conditions=conditions, base=1)
    expected = bateman(1.2, 0.45, 7, 13, {0: 100, 12: 50})
    assert found.sel(output="conc (mg/L)").item() == pytest.approx(expected, rel=1e-5)


def test_its_bundle_holds_all_of_it(oral, tmp_path):
    archive.save(tmp_path / "bundle", "estimator", oral.bundle())
    again = unbundle(archive.load(tmp_path / "bundle", "estimator", ()))
    assert again.fingerprint() == oral.fingerprint() and again.data_names == oral.data_names
    assert again.log_likelihood(THETA) == oral.log_likelihood(THETA)


def test_a_flat_prior_only_bounds_a_fit(oral):
    expected = PRIORS["CL"].log_prob(THETA[1])
    assert oral.log_objective_prior(THETA) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["frame", "indexed", "excel", "tabs", "german", "titled"])
def test_any_form_of_the_table(oral, tmp_path, form):
    data = frame = pd.read_csv(written(tmp_path, TABLE))
    if form == "indexed":
        data = frame.convert_dtypes().set_index(["subject", "time"])
    elif form == "excel":
        frame.to_excel(data := tmp_path / "data.xlsx", startrow=2, startcol=1, index=False)
    elif form == "tabs":
        frame.rename(columns=str.upper).to_csv(data := tmp_path / "data.tsv", sep="\t", na_rep=".")
    elif form == "german":
        data = written(tmp_path, TABLE.replace(",", ";").replace(".", ","))
    elif form == "titled":
        data = written(tmp_path, f"Study 7\n\n{TABLE}")
    problem = po.from_model(ORAL, data, **ARGUMENTS)
    assert problem.data_names == oral.data_names
    assert problem.log_likelihood(THETA) == oral.log_likelihood(THETA)


def test_another_table_of_the_same_design(oral, tmp_path):
    header, *rows = TABLE.replace("8.1", "6").replace("7.5", "").splitlines()
    path = written(tmp_path, "\n".join([header, *reversed(rows)]), "new.csv")
    assert oral.read_observations(path)["new"] == pytest.approx(
        [6, np.nan, 0.5, 9, 0.5], nan_ok=True
    )
    with pytest.raises(po.InputError, match="the group '1' has other doses"):
        oral.read_observations(written(tmp_path, TABLE.replace("100", "90")))
    with pytest.raises(po.InputError, match=r"line 5: .* no measurement of .* at time 14"):
        oral.read_observations(written(tmp_path, TABLE.replace("1,13", "1,14")))


@pytest.mark.parametrize("form", ["antimony file", "sbml file", "sbml text", "rate rule"])
def test_any_form_of_the_model(tmp_path, form):
    model = {
        "antimony file": str(written(tmp_path, f"# ü\nmodel m\n{DECAYING}\nx = 1\nend", "m.ant")),
        "sbml file": written(tmp_path, DECAY, "m.xml"),
        "sbml text": DECAY,
        "rate rule": "x' = -gamma**1 * x; gamma := k * volume; volume = 1; x = 1",
    }[form]
    problem = po.from_model(model, {"time": [2, 1], "y": [0.1, 0.4]}, K, X)
    assert problem.predict([0.5]) == pytest.approx(np.exp([-1, -0.5]), rel=1e-5)


BOLUSES = {
    "time": [0, 0, 0, 6, 6, 6, 7],
    "dose": [None, 8, None, None, 4, 2, None],
    "y": [1, None, 1, 1, 1, None, 1],
    "base": [3] * 7,
}
INITIAL_VALUES = {
    "a number": ("x = 3", {}, {}),
    "a formula": ("x = 6 * k", {}, {}),
    "an input": ("", {}, {"x": "base"}),
    "a prior": ("", {"x": Uniform(0, 9)}, {}),
    "the source of another": ("x = 3; first = x", {}, {}),
}


def boluses(start, rows):
    text, priors, inputs = INITIAL_VALUES[start]
    model = f"compartment V; species x in V; x -> ; V * k * x; first = 3\n{text}"
    observe = {"y": Normal("x + first - 3", sd=1)}
    priors = K | {"V": Uniform(1, 3)} | priors
    data = pd.DataFrame(BOLUSES)[rows]
    problem = po.from_model(model, data, priors, observe, inputs=inputs, doses={"x": "dose"})
    return problem, [0.5, 2, 3][: len(priors)]


@pytest.mark.parametrize("start", INITIAL_VALUES)
@pytest.mark.parametrize("has_baseline", [False, True])
def test_doses_are_amounts_and_come_in_the_order_of_the_rows(tmp_path, start, has_baseline):
    problem, theta = boluses(start, slice(0 if has_baseline else 1, None))
    trough = 7 * np.exp(-3)
    expected = [3, 7, trough, trough + 3, (trough + 3) * np.exp(-0.5)][not has_baseline :]
    assert problem.predict(theta) == pytest.approx(expected, rel=1e-5)
    exported = po.load(problem.to_petab(tmp_path))
    assert exported.predict(theta) == pytest.approx(expected, rel=1e-5)


def test_an_infusion_is_a_rate_that_doses_change():
    data = {"time": [1, 3, 4], "pump": [5, -5, None], "y": [None, None, 1]}
    problem = po.from_model(f"-> x; rate; rate = 0\n{DECAYING}", data, K, X, doses={"rate": "pump"})
    assert problem.predict([0.5]) == pytest.approx(10 * (1 - np.exp(-1)) * np.exp(-0.5), rel=1e-5)


def test_formulas_may_use_other_columns_and_fixed_values():
    data = {"time": [1, 2], "x": [3, "<2"], "y": [0.4, 0.2], "se": [0.1, 0.3], "days": [7, 14]}
    observe = {"x": Poisson("days * x"), "y": StudentT("x", "c * se + 0.1 * y", df=3)}
    problem = po.from_model(DECAYING, data, K | {"x": 1, "c": 2}, observe)
    x = np.exp([-0.5, -1])
    counts, law = stats.poisson([7, 14] * x), stats.t(3, x, [0.2, 0.6] + 0.1 * x)
    expected = [counts.logpmf(3)[0], counts.logcdf(1)[1], *law.logpdf([0.4, 0.2])]
    assert problem.pointwise_log_likelihood([0.5]) == pytest.approx(expected, rel=1e-5)
    assert problem.layout.observables == ("x_observed", "x_observed", "y", "y")
    theta, outputs = np.full((4000, 1), 0.5), ["x", "y"]
    drawn = po.predict(problem, theta, times=[1], outputs=outputs, noise=True).values[:, 0, :, 0]
    assert drawn[:, 0] == pytest.approx(x[0], rel=1e-5)
    assert stats.kstest(drawn[:, 1], stats.t(3, x[0], 0.2 + 0.1 * x[0]).cdf).pvalue > 1e-3


def test_the_posterior_of_counts_is_the_conjugate_one():
    """With a gamma prior on a rate of production, Poisson counts give a gamma posterior."""
    data = {"time": [1, 2, 3, 4], "n": [0, 5, 4, 9]}
    problem = po.from_model("-> n; r", data, {"r": po.priors.Gamma(2, 1)}, {"n": Poisson("n")})
    posterior = po.infer(problem, workers=1)
    assert posterior.verdict.status == "passed"
    law, draws = stats.gamma(2 + 18, scale=1 / (1 + 10)), posterior.sample(4000)[:, 0]
    assert stats.kstest(draws, law.cdf).statistic < 0.04


@pytest.mark.parametrize("run", ["infer", "fit"])
def test_a_baseline_that_the_noise_cannot_give_is_named(run):
    problem = po.from_model("-> x; k", {"time": [0, 1], "y": [1, 2]}, K, {"y": LogNormal("x", 1)})
    with pytest.raises(po.InputError, match=r"the model is exactly 0 at y\[t=0\], where"):
        getattr(po, run)(problem, workers=1)


def test_flags_of_rows_without_a_measurement():
    data = {
        "time": [0, 1, 2],
        "amt": [4, 0, 0],
        "y": [0, 2, 0],
        "MDV": [1, 0, 1],
        "EVID": [1, 0, 2],
    }
    assert po.from_model(DECAYING, data, K, X, doses={"x": "amt"}).observed.tolist() == [2]


def test_a_dose_in_every_row_draws_a_warning():
    data = {"time": [0, 1, 2], "amt": [4, 4, 4], "y": [4, 2, 1]}
    with pytest.warns(UserWarning, match="name the column in inputs"):
        po.from_model(DECAYING, data, K, X, doses={"x": "amt"})


@pytest.mark.suite
def test_phenobarbital(suites):
    path = suites / "population" / "phenobarbital.csv"
    model = "A -> ; CL / V * A; CL := cl * WGT; V := v * WGT * (1 + piecewise(a, APGR < 5, 0))"
    problem = po.from_model(
        model,
        path,
        {"cl": LogUniform(1e-4, 1), "v": LogUniform(0.1, 9), "a": Uniform(-1, 1), "s": 0.1},
        {"DV": Normal("A / V", sd="s * DV")},
        time="TIME",
        group="ID",
        inputs={"WGT": "WGT", "APGR": "APGR"},
        doses={"A": "AMT"},
    )
    table, expected = pd.read_csv(path), []
    for row in table.dropna(subset="DV").itertuples():
        doses = table[(table.ID == row.ID) & (table.index < row.Index)]
        volume = 0.98 * row.WGT * (1 + 0.16 * (row.APGR < 5))
        left = np.exp(-0.0047 * row.WGT / volume * (row.TIME - doses.TIME))
        expected.append((doses.AMT * left).sum() / volume)
    assert len(expected) == 155
    assert problem.predict([0.0047, 0.98, 0.16]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings(r"ignore:::petab\..*")
def test_to_petab_is_valid_and_means_the_same(oral, tmp_path):
    from petab import v2

    with pytest.warns(UserWarning, match="PEtab has no censored values"):
        path = oral.fix(ka=1.2).to_petab(tmp_path / "oral")
    again = po.load(path)
    assert again.log_likelihood(THETA[1:]) == pytest.approx(oral.log_likelihood(THETA), rel=1e-6)
    assert again.prior.log_prob(THETA[1:]) == pytest.approx(
        stats.lognorm(1).logpdf(0.9) - np.log(3)
    )
    observe = {"x": LogNormal("x**1", sd=".5 * se")}
    data = {"time": [1, 2], "x": [0.5, 0.3], "se": [1, 2]}
    plain = po.from_model(DECAYING, data, K | {"x": Uniform(0, 2)}, observe)
    paths = [path, plain.to_petab(tmp_path / "plain")]
    assert po.load(paths[1]).log_likelihood([1, 1]) == pytest.approx(plain.log_likelihood([1, 1]))
    paths.append(boluses("a formula", slice(1, None))[0].to_petab(tmp_path / "bolus"))
    for each in paths:
        issues = v2.lint.lint_problem(v2.Problem.from_yaml(each))
        assert [str(i) for i in issues if i.level >= v2.lint.ValidationIssueSeverity.ERROR] == []
    with pytest.raises(po.InputError, match="exists; choose another folder"):
        plain.to_petab(tmp_path / "plain")


def test_to_petab_names_what_petab_cannot_say(tmp_path):
    data, observe = {"time": [1], "n": [3]}, {"n": NegativeBinomial("9 * x", dispersion=0.2)}
    problem = po.from_model(DECAY, data, {"k": stats.beta(2, 2)}, observe)
    message = r"prior of 'k', scipy.stats.beta\(2, 2\); nor the negative-binomial noise of 'n'"
    with pytest.raises(po.UnsupportedError, match=message):
        problem.to_petab(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    path = problem.with_prior(K).to_petab(tmp_path / "out", extended=True)
    assert po.load(path).log_likelihood([0.5]) == problem.log_likelihood([0.5])


def observing(how):
    return {"observe": {"conc (mg/L)": how}}


def with_column(name, value):
    header, *rows = TABLE.splitlines()
    return {"table": "\n".join([f"{header},{name}", *(f"{row},{value}" for row in rows)])}


FAULTS = {
    r"observe\['conc \(mg/L\)'\]: 'Centrl' is neither.*did you mean 'Central'": observing(
        Normal("Centrl", "sigma")
    ),
    "cannot read 'Central /'": observing(Normal("Central /", "sigma")),
    "the time is written 'time'": observing(Normal("t", "sigma")),
    "the noise's arguments must be positive": observing(StudentT("Gut", "sigma", df=0)),
    "line 10: the row 'Total' does not look like data": {"edit": ("absent", "Total")},
    "without noise there is no likelihood": observing(Normal("sigma", 0)),
    r"must be a noise model": observing("Central"),
    r"observe: .* has no column 'conc \(mg\)' \(did you mean": {
        "observe": {"conc (mg)": Normal("Central", "sigma")}
    },
    "time: .* has no column 'hour'; its columns are 'subject', 'time'": {"time": "hour"},
    "group: .* has no column 'id'": {"group": "id"},
    "priors: 'Ka' is neither .*did you mean 'ka'": {"priors": PRIORS | {"Ka": Uniform(0, 1)}},
    "priors: the model computes 'V'": {"priors": PRIORS | {"V": Uniform(0, 1)}},
    "inputs: the model computes 'V', so it cannot be set": {"inputs": {"V": "wt"}},
    "doses: the model computes 'V'": {"doses": {"V": "amount"}},
    "doses: 'gut' is not in the model .did you mean 'Gut'": {"doses": {"gut": "amount"}},
    "doses: 'ka' is a parameter": {"doses": {"ka": "amount"}},
    "'weight' is in both": {"priors": PRIORS | {"weight": 70}},
    "model: no value for 'weight'": {"inputs": {}},
    r"no value for 'wt'.*pass inputs=\{'wt': 'wt'\}": {"model": ORAL + " + wt"},
    "model: line 4, 'Gut -> Lost': syntax error.*written as": {"model": f"{ORAL}\nGut -> Lost"},
    "model: line 1: Antimony is plain ASCII, and has no '→'": {"model": "A → B; k * A"},
    "'_J0', which has no kinetic law": {"model": "A -> B;"},
    "oral.ant: no such file": {"model": "oral.ant"},
    "line 4, column 'time': the dose in this row has no time": {"edit": ("1,12,", "1,,")},
    "line 3, column 'time': the measurement in this row has no time": {"edit": ("1,1,", "1,,")},
    "line 3, column 'time': a measurement cannot be at time -1": {"edit": ("1,1,", "1,-1,")},
    "line 3, column 'time': '1:30' is not a number": {"edit": ("1,1,", "1,1:30,")},
    "line 3, column 'subject': the measurement has no group": {"edit": ("1,1,", ",1,")},
    "has no group; 'null' stands for an empty cell": {"edit": ("1,1,", "null,1,")},
    "line 4, column 'amount': a dose of -50": {"edit": (",50,70", ",-50,70")},
    "line 4, column 'wt': 71 differs from 70 above": {"edit": (",50,70", ",50,71")},
    "no row of the group '-IPTG' has a value for 'weight'": {"edit": (",,50,", ",,,")},
    "line 3, .*'BLQ' is not a number; write a censored value": {"edit": ("8.1", "BLQ")},
    "line 3: 4 cell.s., but the header has 5": {"edit": (",70,8.1", ",8.1")},
    "line 3, .*: -8 is not a count: it is negative": {
        "edit": ("8.1", "-8"),
        **observing(Poisson("sigma * Central")),
    },
    "8.1 is not a count: it is not whole": observing(Poisson("sigma * Central")),
    "no value of poisson noise is <0": {"edit": ("8.1", "<0"), **observing(Poisson("sigma"))},
    "0 is not positive.*write a value below": {
        "edit": ("8.1", "0"),
        **observing(LogNormal("Central", "sigma")),
    },
    "line 2, .*the dosing rows all hold 0": {"edit": ("70,\n", "70,0\n")},
    "line 2, column 'ADDL': '3' would mark further doses": with_column("ADDL", 3),
    "line 2, column 'RATE': .* an infusion": with_column("RATE", 3),
    "column 'CENS': the row is marked as censored": with_column("CENS", 1),
    "has 2 columns named 'wt'": with_column("wt", 3),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_gets_one_line_that_names_it(tmp_path, message):
    changes = dict(FAULTS[message])
    table = changes.pop("table", TABLE).replace(*changes.pop("edit", ("", "")))
    with pytest.raises(po.InputError, match=message) as caught:
        po.from_model(changes.pop("model", ORAL), written(tmp_path, table), **ARGUMENTS | changes)
    assert "\n" not in str(caught.value)
