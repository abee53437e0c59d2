"""Choose a method, run it, check it, and return the posterior."""
