"""One file per job. Its ``run(data)`` yields ``Table`` objects."""
