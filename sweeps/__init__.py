"""Types, composition, grid expansion and the run folder."""
