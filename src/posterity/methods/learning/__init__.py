"""What the neural methods share: their training pairs, and learned likelihoods and ratios."""
