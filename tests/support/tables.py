"""Reading a table straight into memory, past the cache."""

import numpy as np

from gputui.engine.errors import explained
from gputui.engine.io import tables
from gputui.engine.io.tables.table import made_up_names


def read_matrix(path, options):
    """Its numbers, and its columns' names if it has any."""
    with explained("cannot prepare the points"), tables.opened(path, options) as table:
        matrix = np.concatenate([block for block, _ in table.checked()])
        return matrix, None if made_up_names(table.names) else table.names
