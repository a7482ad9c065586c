"""Reading a table straight into memory, past the cache."""

import numpy as np

from gputui.engine.errors import wrap_os_errors
from gputui.engine.io import tables
from gputui.engine.io.tables.table import are_default_names


def read_matrix(path, options):
    """Its numbers, and its columns' names if it has any."""
    with wrap_os_errors("cannot prepare the points"), tables.open_table(path, options) as table:
        matrix = np.concatenate([block for block, _ in table.checked()])
        return matrix, None if are_default_names(table.names) else table.names
