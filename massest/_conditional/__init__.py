"""The conditional mass: the distribution of each feature given the other features of its row."""
