"""The parts of approximate Bayesian computation, which `bsl` and model choice share."""
