import pytest

from gputui.tui.widgets.table import Column, TextTable

COLUMNS = (
    Column("name", 4, left=True),
    Column("bar", 3, "", grows=5, optional=2),
    Column("age", 3, optional=1),
)
CELLS = {"name": "[b]long", "bar": lambda width: "=" * width, "age": "2h"}


@pytest.mark.parametrize(
    ("width", "row"),
    [
        (40, "[b]…  ========   2h"),
        (15, "[b]…  ====   2h"),
        (13, "[b]…   2h"),
        (2, "[b]…"),
    ],
)
def test_bars_shrink_and_then_the_optional_columns_go(width, row):
    assert TextTable.fitted(COLUMNS, width).row(CELLS).plain == row
