"""What the neural methods share: pairs, regions, and learned likelihoods and ratios."""
