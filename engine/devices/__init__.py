"""Which devices there are, which a run gets, and how they are doing."""
