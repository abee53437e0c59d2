"""scikit-learn's estimators in a file: a class from a fixed list, and its settings."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, final

from sklearn.base import BaseEstimator

from posterity.archive import TRANSIENT, storable
from posterity.errors import InputError

_CLASSES = {
    "cluster": "Birch BisectingKMeans FeatureAgglomeration KMeans MiniBatchKMeans",
    "compose": "ColumnTransformer TransformedTargetRegressor",
    "cross_decomposition": "CCA PLSCanonical PLSRegression PLSSVD",
    "decomposition": """
        DictionaryLearning FactorAnalysis FastICA IncrementalPCA KernelPCA LatentDirichletAllocation
        MiniBatchDictionaryLearning MiniBatchNMF MiniBatchSparsePCA NMF PCA SparseCoder SparsePCA
        TruncatedSVD
    """,
    "discriminant_analysis": "LinearDiscriminantAnalysis",
    "dummy": "DummyRegressor",
    "ensemble": """
        AdaBoostRegressor BaggingRegressor ExtraTreesRegressor GradientBoostingRegressor
        HistGradientBoostingRegressor RandomForestRegressor RandomTreesEmbedding StackingRegressor
        VotingRegressor
    """,
    "feature_selection": """
        GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe SelectKBest
        SelectPercentile SequentialFeatureSelector VarianceThreshold
    """,
    "gaussian_process": "GaussianProcessRegressor",
    "impute": "KNNImputer MissingIndicator SimpleImputer",
    "impute._iterative": "IterativeImputer",
    "isotonic": "IsotonicRegression",
    "kernel_approximation": """
        AdditiveChi2Sampler Nystroem PolynomialCountSketch RBFSampler SkewedChi2Sampler
    """,
    "kernel_ridge": "KernelRidge",
    "linear_model": """
        ARDRegression BayesianRidge ElasticNet ElasticNetCV GammaRegressor HuberRegressor Lars
        LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression MultiTaskElasticNet
        MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
        OrthogonalMatchingPursuitCV PassiveAggressiveRegressor PoissonRegressor QuantileRegressor
        RANSACRegressor Ridge RidgeCV SGDRegressor TheilSenRegressor TweedieRegressor
    """,
    "manifold": "Isomap LocallyLinearEmbedding",
    "model_selection": "GridSearchCV RandomizedSearchCV",
    "model_selection._search_successive_halving": "HalvingGridSearchCV HalvingRandomSearchCV",
    "multioutput": "MultiOutputRegressor RegressorChain",
    "neighbors": """
        KNeighborsRegressor KNeighborsTransformer NeighborhoodComponentsAnalysis
        RadiusNeighborsRegressor RadiusNeighborsTransformer
    """,
    "neural_network": "BernoulliRBM MLPRegressor",
    "pipeline": "FeatureUnion Pipeline",
    "preprocessing": """
        Binarizer FunctionTransformer KBinsDiscretizer KernelCenterer MaxAbsScaler MinMaxScaler
        Normalizer OneHotEncoder OrdinalEncoder PolynomialFeatures PowerTransformer
        QuantileTransformer RobustScaler SplineTransformer StandardScaler TargetEncoder
    """,
    "random_projection": "GaussianRandomProjection SparseRandomProjection",
    "svm": "LinearSVR NuSVR SVR",
    "tree": "DecisionTreeRegressor ExtraTreeRegressor",
}
"""Regressors, transformers of numbers and searches. Those that read text can open files."""
HOMES = {name: f"sklearn.{home}" for home, names in _CLASSES.items() for name in names.split()}
_UNSAFE = ("memory", "n_jobs", "pre_dispatch")
"""The settings that reach a folder of pickles, or start processes. None changes a prediction."""


@final
@storable("method.regressor.recipe")
@dataclass(frozen=True, eq=False)
class Recipe:
    """One of scikit-learn's own estimators, as the name of its class and its settings."""

    module: str
    """Where the class was. The list alone decides what is imported."""
    name: str
    settings: dict[str, Any]
    given: BaseEstimator | None = field(default=None, repr=False, metadata=TRANSIENT)
    """The user's own object, whose settings are all honoured."""

    def build(self) -> BaseEstimator:
        if self.given is not None:
            return self.given
        kind = _listed(self.name) if self.module.startswith("sklearn.") else None
        if kind is None:
            raise InputError(
                f"{self.module}.{self.name} is not a scikit-learn estimator that a file may name"
            )
        return kind(**_each(built, self.settings))


def described(value: Any) -> Any:
    """`value` with the listed estimators as recipes. Other objects stay as they are."""
    kind = type(value)
    if not (isinstance(value, BaseEstimator) and _listed(kind.__name__) is kind):
        return value
    settings = _each(described, value.get_params(deep=False))
    return Recipe(kind.__module__, kind.__name__, settings, value)


def built(value: Any) -> Any:
    return value.build() if isinstance(value, Recipe) else value


def _listed(name: str) -> type[BaseEstimator] | None:
    return getattr(importlib.import_module(HOMES[name]), name, None) if name in HOMES else None


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """A search's grid names settings too, as in "step__memory", so they go at every depth."""
    if isinstance(value, dict):
        kept = (key for key in value if str(key).rpartition("__")[2] not in _UNSAFE)
        return {key: _each(function, value[key]) for key in kept}
    if isinstance(value, list | tuple):
        return type(value)(_each(function, item) for item in value)
    return function(value)
