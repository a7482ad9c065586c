from gputui.engine import client
from support.ended_runs import ended_run


def bytes_under(folder):
    stats = (path.stat() for path in folder.rglob("*") if path.is_file())
    return 512 * sum({stat.st_ino: stat.st_blocks for stat in stats}.values())


async def test_shared_data_counts_as_freed_only_with_its_last_run(home, corpus):
    first, last = ended_run("first", corpus), ended_run("last", corpus)
    data = bytes_under(first.folder / "data")
    alone, both = await client.plan_removal([first]), await client.plan_removal([first, last])
    assert (alone.shared_bytes, both.shared_bytes) == (data, 0)
    assert both.freed_bytes == bytes_under(first.folder.parent)
    before = bytes_under(home)
    await first.remove()
    assert before - bytes_under(home) == alone.freed_bytes
    await last.remove()
    assert before - bytes_under(home) >= both.freed_bytes
