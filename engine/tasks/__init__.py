"""One package for each kind of run."""
