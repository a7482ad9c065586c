from gputui.engine.events import Step, Tower


async def test_learners_show_their_host_throughput_updates_staleness_and_trouble(record, dashboard):
    recording = record("async", ["node1 GPU 0", "node2 GPU 0", "node2 GPU 1"])
    recording.set_heartbeat(mode="downpour")
    figures = [(9000, 1234, 1.5, None), (2000, 250, 7.25, None), (0, 9, None, "timed out")]
    towers = [
        Tower(device=device, rate=rate, updates=updates, staleness=stale, trouble=trouble)
        for device, (rate, updates, stale, trouble) in zip(recording.devices, figures, strict=True)
    ]
    recording.write(Step(step=5, loss=2.0, lr=1e-3, rate=11_000, towers=towers))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("timed out")
        text = viewer.text()
    assert "downpour × 3" in text and "learners" in text
    rows = [" ".join(line.split()) for line in text.split("\n") if "GPU" in line]
    assert "node1 GPU 0 1,234 1.5 9.00k" in rows[0]
    assert "node2 GPU 0 250 7.2 2.00k" in rows[1]
    assert "node2 GPU 1 9 ✗ timed out" in rows[2]
