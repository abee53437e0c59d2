"""Samplers and optimisers for any batched log density."""
