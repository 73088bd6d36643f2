import os
import threading

import psutil
import pytest
import torch

from fewsight.accel import sharing_cores, threads, without

COSTLY = 2**30


@pytest.fixture(autouse=True)
def three_threads():
    earlier = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(earlier)


def chunks_of(items, multiple=1):
    ranges = []
    threads.parallel_for(lambda start, stop: ranges.append(range(start, stop)), [], items, COSTLY, multiple)
    return sorted(ranges, key=lambda each: each.start)


@pytest.mark.parametrize(("items", "multiple"), [(1, 1), (2, 1), (97, 1), (1000, 48)])
def test_every_item_is_worked_on_once(items, multiple):
    ranges = chunks_of(items, multiple)
    assert [item for each in ranges for item in each] == list(range(items))
    assert all(each.start % multiple == 0 for each in ranges)


def test_work_does_not_wait_for_a_thread_that_never_starts():
    release = threading.Event()
    blocked = [threads._pool(os.getpid()).submit(release.wait, 60) for _ in range(os.cpu_count())]
    assert sum(map(len, chunks_of(100))) == 100
    assert not any(each.done() for each in blocked)
    release.set()


def test_another_threads_error_reaches_the_caller():
    failed = threading.Event()

    def kernel(start, stop):
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise ZeroDivisionError
        failed.wait(60)

    with pytest.raises(ZeroDivisionError):
        threads.parallel_for(kernel, [], 100, COSTLY)


def test_the_idle_team_lasts_only_for_the_block():
    def native():
        return {thread.id for thread in psutil.Process().threads()}

    before, in_python = native(), set(threading.enumerate())
    with without("waiting"), sharing_cores():
        assert native() <= before
    with sharing_cores():
        assert len(native() - before) >= 3
    assert set(threading.enumerate()) <= in_python
