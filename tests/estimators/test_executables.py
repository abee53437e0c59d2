import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

from posterity.estimators.compiled import compiled

FIT = """
import jax, numpy as np, posterity as po

def note(event, seconds, fun_name=""):
    if "backend_compile" in event and "lambda" not in fun_name:
        print("compiled", fun_name)

jax.monitoring.register_event_duration_secs_listener(note)
theta, noise = np.random.default_rng(0).standard_normal((2, 200, 1))
fitted = po.Estimator("gaussian").fit(theta, theta + noise)
print(fitted.sample([0.5], 3, seed=0).tolist())
"""


def test_a_second_process_compiles_nothing_and_gives_the_same_draws(tmp_path):
    environment = os.environ | {"POSTERITY_CACHE": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", FIT], env=environment, text=True)
        for _ in range(2)
    )
    *compilations, draws = first.splitlines()
    assert compilations and second.splitlines() == [draws]


def test_functions_that_differ_in_one_constant_are_kept_apart():
    x, table = np.ones(5000, np.float32), np.zeros(5000, np.float32)
    for value in (1, 2):
        table[2500] = value
        np.testing.assert_array_equal(compiled(lambda x: x * table.copy())(x), table)


def test_a_function_may_call_back_into_python():
    for shift in (1, 2):

        def shifted(x, shift=shift):
            return jax.pure_callback(lambda x: x + shift, x, x)

        assert compiled(shifted)(jnp.zeros(())) == shift
