"""A partly non-centred form of the groups (Papaspiliopoulos, Roberts and Sköld 2007; Tan 2021).

Under the surrogate, a group's η given the population is normal, with precision R Rᵀ = I + LᵀPL and
mean R⁻ᵀs. So z = Rᵀη − s is about standard normal, whatever the population is. Without data z is η,
the non-centred form, and with rich data it is a fixed function of φ, the centred one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors.hierarchy import GroupLaw, Hierarchy
from posterity.samplers.hierarchical.surrogate import GroupSurrogate

_DEGREES = 10
"""Of the t distribution from which z is proposed, beyond its dimension."""
_FROM_POPULATION = 0.06
"""The share of proposals from the population itself. They bound every importance weight."""


@dataclass(frozen=True, eq=False)
class GroupTransport:
    """Between φ and z, for n populations. Both are (n, varying, groups).

    Log densities are of η, and lack the constant of its standard normal.
    """

    law: GroupLaw
    root: Floats
    """R, shaped (n, varying, varying, groups)."""
    shift: Floats
    log_determinant: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, hierarchy: Hierarchy, surrogate: GroupSurrogate, u: Floats, population: Floats
    ) -> "GroupTransport":
        """For populations that are given both in ℝᵈ and as they are."""
        law, (varying, groups) = hierarchy.law(population), surrogate.centre.shape
        factor, slopes = surrogate.at(u[:, hierarchy.shared])
        pull = slopes - np.einsum("ijg,njg->nig", surrogate.precision, law.mean - surrogate.centre)
        shift = factor[:, None, None] * law.factor.mT @ pull
        both = np.einsum("n,nai,nbj->nijab", factor, *[law.factor] * 2).reshape(-1, varying**2)
        root = (both @ surrogate.precision.reshape(-1, groups)).reshape(
            -1, varying, varying, groups
        )
        # Cholesky's method by hand: the matrices are tiny, and there are very many.
        for j in range(varying):
            if j:
                root[:, j:, j] -= np.einsum("nikg,nkg->nig", root[:, j:, :j], root[:, j, :j])
                shift[:, j] -= np.einsum("nkg,nkg->ng", root[:, j, :j], shift[:, :j])
            root[:, :j, j], root[:, j, j] = 0, np.sqrt(1 + np.maximum(root[:, j, j], 0))
            root[:, j + 1 :, j] /= root[:, j, j, None]
            shift[:, j] /= root[:, j, j]
        return cls(law, root, shift, np.log(np.einsum("njjg->njg", root).prod(axis=1)))

    def forward(self, eta: Floats) -> Floats:
        return np.einsum("nijg,nig->njg", self.root, eta) - self.shift

    def inverse(self, z: Floats) -> Floats:
        eta = z + self.shift
        for j in reversed(range(eta.shape[1])):
            eta[:, j] /= self.root[:, j, j]
            eta[:, :j] -= self.root[:, j, :j] * eta[:, j, None]
        return eta

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        """Independent draws of η: one for each of n populations, or n for a single one."""
        _, varying, groups = self.shift.shape
        noise, df = rng.standard_normal((n, varying, groups)), _DEGREES + varying
        eta = self.inverse(noise * np.sqrt(df / rng.chisquare(df, (n, 1, groups))))
        return np.where(rng.random((n, 1, groups)) < _FROM_POPULATION, noise, eta)

    def log_prior_ratio(self, eta: Floats) -> Floats:
        """ln(prior / proposal) for each group."""
        varying = eta.shape[1]
        df = _DEGREES + varying
        constant = special.gammaln((df + varying) / 2) - special.gammaln(df / 2)
        constant += np.log1p(-_FROM_POPULATION) - varying / 2 * np.log(df / 2)
        student = -(df + varying) / 2 * np.log1p(squares(self.forward(eta)) / df)
        over_prior = student + constant + self.log_determinant + squares(eta) / 2
        return -np.logaddexp(over_prior, np.log(_FROM_POPULATION))


def squares(values: Floats) -> Floats:
    """Summed over each group's parameters."""
    return np.einsum("njg,njg->ng", values, values)
