import numpy as np
import pytest
from scipy import stats

from posterity.errors import InputError
from posterity.rejection import rejection_sample


def beyond(cut, sizes):
    rng = np.random.default_rng(0)

    def propose(size):
        sizes.append(size)
        draws = rng.standard_normal(size)
        return draws[draws > cut]

    return propose


@pytest.mark.parametrize("acceptance", [None, stats.norm.sf(3)])
def test_a_rare_tail_is_drawn_in_a_few_batches(acceptance):
    draws = rejection_sample(beyond(3, sizes := []), 200, "", acceptance=acceptance)
    assert len(draws) == 200
    assert stats.kstest(draws, stats.truncnorm(3, np.inf).cdf).pvalue > 0.01
    assert len(sizes) <= 5


def test_it_gives_up_after_the_stated_number_of_proposals():
    with pytest.raises(InputError, match="hopeless"):
        rejection_sample(beyond(50, sizes := []), 10, "hopeless", most=5000)
    assert sum(sizes) == 5000
