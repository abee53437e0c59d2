"""The posterior of a population, from a likelihood that is a product over its groups."""
