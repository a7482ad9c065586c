"""The config keys that say how a table is read."""

from typing import Annotated, Literal

from gputui.engine.config.parsers import NAMES
from gputui.engine.config.schema import Section, fixed
from gputui.engine.io.cache import stamped_as


@stamped_as("Points")
class TableConfig(Section, frozen=True):
    """The `points` keys: how a table of numbers is read."""

    columns: Annotated[
        tuple[str, ...],
        fixed("the columns to cluster on, by name or number from 1; none is all", parser=NAMES),
    ] = ()
    standardise: Annotated[bool, fixed("scale each column to mean 0 and deviation 1")] = False
    header: Annotated[
        Literal["auto", "yes", "no"], fixed("text tables: the first row names the columns")
    ] = "auto"
    separator: Annotated[
        Literal["auto", "comma", "semicolon", "tab", "bar", "space"],
        fixed("text tables: what is between cells"),
    ] = "auto"
    decimal: Annotated[Literal["auto", "point", "comma"], fixed("text tables: 1.5 or 1,5")] = "auto"
    array: Annotated[str, fixed(".npz: the array to read, where there are several")] = ""
