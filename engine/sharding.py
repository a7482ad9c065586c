"""Splits the rows of a batch among towers."""

from gputui.engine.errors import InputError


def split_rows(rows: int, parts: int) -> list[range]:
    """Returns contiguous, near-equal ranges, largest first: 64 rows in 3 are 22 + 21 + 21."""
    size, extra = divmod(rows, parts)
    edges = [part * size + min(part, extra) for part in range(parts + 1)]
    return [range(edges[part], edges[part + 1]) for part in range(parts)]


def check_split(batch: int, towers: int) -> None:
    """Refuses a batch that has fewer rows than there are towers."""
    if towers > batch:
        raise InputError(
            f"{towers} towers cannot share a batch of {batch} rows: "
            "use fewer towers, or raise train.batch_size"
        )
