import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fenchel.backends.torch import openmp
from fenchel.cpu.driver import execute
from fenchel.cpu.runtime import threads
from fenchel.cpu.runtime.compiler import kernel
from fenchel.cpu.runtime.threads import over_rows
from fenchel.ops.routines import Solve
from fenchel.ops.simplex import Entmax
from tests import processes


@pytest.fixture(params=["our pool", "PyTorch's threads"])
def three_threads(request):
    if request.param != "our pool" and not openmp.team:
        pytest.skip("PyTorch has no OpenMP threads to borrow here")
    token = threads.lent_threads.set((3, None if request.param == "our pool" else openmp.team))
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)
    threads.lent_threads.reset(token)


@pytest.mark.usefixtures("three_threads")
def test_ranges_cover_every_row_once():
    ranges = []
    over_rows(lambda start, stop: ranges.append(range(start, stop)), 1001, 1e6, step=16)
    assert sorted(row for each in ranges for row in each) == list(range(1001))
    assert len(ranges) > 1
    assert all(each.start % 16 == 0 for each in ranges)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("in_caller", [False, True])
def test_an_error_in_any_thread_is_raised_and_the_threads_go_on(in_caller):
    failed, caller = threading.Event(), threading.get_ident()

    def fail(start, stop):
        if (threading.get_ident() == caller) == in_caller:
            failed.set()
            raise ZeroDivisionError
        failed.wait(30)

    with pytest.raises(ZeroDivisionError):
        over_rows(fail, 100, 1e6)
    assert torch.ones(1_000_000).sum() == 1_000_000


@pytest.mark.usefixtures("three_threads")
def test_helpers_that_never_got_a_turn_hold_no_array(monkeypatch):
    is_over, array = threading.Event(), np.zeros(100)
    reference = weakref.ref(array)
    with ThreadPoolExecutor(1) as busy:
        busy.submit(is_over.wait)
        monkeypatch.setattr(threads, "_pool", busy)
        try:
            over_rows(lambda start, stop, out: out[start:stop].fill(1), 100, 1e6, array)
            assert array.all()
            del array
            assert reference() is None
        finally:
            is_over.set()


@pytest.mark.parametrize("alpha", [1.3, 1.5])
def test_results_do_not_depend_on_the_number_of_threads(alpha):
    scores = np.random.default_rng(0).normal(size=(20001, 131)).astype(np.float32)
    one, several = (
        execute(Solve(Entmax(alpha, 1.0), 1, True, True), [scores], threads=(count, None)) for count in (1, 3)
    )
    for pair in zip(one, several, strict=True):
        np.testing.assert_array_equal(*pair)


def test_kernels_work_from_several_threads_and_in_forked_workers():
    script = """
        from concurrent.futures import ThreadPoolExecutor

        import numpy as np
        import torch

        import fenchel as fy
        from fenchel.cpu.runtime import threads

        torch.set_num_threads(2)
        scores = torch.randn(40000, 128)
        expected = fy.entmax(scores).numpy()
        assert np.array_equal(fy.entmax(scores.numpy()), expected) and threads._pool is not None
        with ThreadPoolExecutor(4) as callers:
            assert all(np.array_equal(each, expected) for each in callers.map(fy.entmax, [scores] * 8))

        def check(_):
            torch.set_num_threads(2)
            return np.array_equal(fy.entmax(scores), expected) and np.array_equal(fy.entmax(scores.numpy()), expected)

        loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=check, multiprocessing_context="fork")
        print(list(loader), torch.get_num_threads())
    """
    assert processes.run(script, OMP_NUM_THREADS=None) == "[True, True, True, True] 2"


@pytest.mark.skipif(not openmp.team, reason="PyTorch has no OpenMP threads to borrow here")
@pytest.mark.parametrize("first", ["", "import fenchel.forks; fenchel.forks._process_flags = lambda: 0"])
def test_a_child_forked_before_the_first_call_does_not_wait_for_its_parents_threads(first):
    """The fork comes before the import, or after it in a sandbox that does not tell of forks."""
    script = f"""
        import os, signal
        import numpy as np
        import torch
        {first}

        torch.set_num_threads(2)
        scores = torch.randn(20000, 128).exp()
        if os.fork() == 0:
            import fenchel as fy

            expected = fy.entmax(scores.numpy())
            signal.alarm(60)
            os._exit(0 if np.array_equal(fy.entmax(scores).numpy(), expected) else 1)
        print(os.wait()[1])
    """
    assert processes.run(script, OMP_NUM_THREADS=None) == "0"


@kernel
def count_visits(start, stop, visits, failing):
    for row in range(start, stop):
        visits[0][row] += 1
        visits[1][row] = start
        if row == failing:
            raise ZeroDivisionError("in a kernel")


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize(("rows", "step"), [(2, 1), (17, 16), (1001, 16), (100_003, 1)])
def test_a_kernel_visits_every_row_once_and_keeps_no_array(rows, step):
    counts, starts = np.zeros((2, rows), int)
    reference = weakref.ref(counts)
    over_rows(count_visits, rows, 1e6, (counts, starts), -1, step=step)
    assert (counts == 1).all()
    assert starts.max() > 0
    assert not (starts % step).any()
    del counts
    assert reference() is None


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("failing", [0, 500, 999])
def test_a_kernels_error_in_any_range_is_raised(failing):
    with pytest.raises(ZeroDivisionError, match="in a kernel"):
        over_rows(count_visits, 1000, 1e6, tuple(np.zeros((2, 1000), int)), failing)
