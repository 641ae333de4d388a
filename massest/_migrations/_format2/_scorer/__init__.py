"""Convert the surprisal tests of a format 2 detector to the error posterior of format 3."""
