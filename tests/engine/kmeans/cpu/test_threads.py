import threading

import pytest
from threadpoolctl import threadpool_limits

from gputui.engine.kmeans.cpu.blas import serial_blas
from gputui.engine.kmeans.cpu.threads import run_in_order


def test_results_are_collected_in_order_though_they_finish_out_of_it():
    third_begun, collected = threading.Event(), []

    def work(part):
        if part == 0:
            assert third_begun.wait(120)
        elif part == 2:
            third_begun.set()
        return part

    run_in_order(range(20), work, collected.append, threads=2)
    assert collected == list(range(20))


@pytest.mark.parametrize("in_caller", [True, False])
def test_a_failure_on_any_thread_stops_the_pass_and_reaches_the_caller(in_caller):
    caller, both, begun = threading.current_thread(), threading.Barrier(2), []

    def work(part):
        begun.append(part)
        if part < 2:
            both.wait(120)
            if (threading.current_thread() is caller) == in_caller:
                raise MemoryError

    with pytest.raises(MemoryError):
        run_in_order(range(100), work, lambda _: None, threads=2)
    assert len(begun) < 10


def test_blas_gets_its_threads_back_when_the_last_shard_is_done():
    def counts():
        return {library["num_threads"] for library in serial_blas._libraries.info()}

    with threadpool_limits(2, "blas"):
        first, second = serial_blas(), serial_blas()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() == {1}
        assert counts() == {2}
