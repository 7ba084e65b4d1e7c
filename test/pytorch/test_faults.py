"""Ranks that die, lag or disagree get an error or the right result, and never hang."""

import os
import signal
import threading
import time
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import pkb
from pkb import _capture, _ranks

from . import harness

TIMEOUT = 2


def reduce(x, op=dist.ReduceOp.SUM):
    y = x.clone()
    dist.all_reduce(y, op)
    return y


def ones(size=1024, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device=harness.device())


def call_well(fast, **options):
    assert torch.equal(fast(ones(**options)), dist.get_world_size() * ones(**options))
    assert fast.report()["status"] == "whole"


def shorten_timeout():
    """Only once all ranks have started, which may take longer."""
    ones()
    _ranks.barrier()
    os.environ["PKB_TIMEOUT"] = str(TIMEOUT)


def lose_rank_1(good_calls, exits):
    fast = pkb.compile(reduce, strict=True)
    for _ in range(good_calls):
        call_well(fast)
    shorten_timeout()
    if dist.get_rank() == 1:
        return os._exit(0) if exits else None
    start = time.monotonic()
    with pytest.raises(pkb.Error) as raised:
        fast(ones())
    return str(raised.value), time.monotonic() - start


@pytest.mark.parametrize(("good_calls", "exits"), [(0, True), (2, True), (2, False)])
def test_a_lost_rank_is_named_near_the_deadline(ranks, good_calls, exits):
    (message, seconds), _ = ranks(2, fresh=True).run(lose_rank_1, good_calls, exits, may_exit=[1])
    assert "timed out after 2 s waiting for rank 1 in a call of reduce" in message
    assert TIMEOUT <= seconds < 3 * TIMEOUT


def interrupt_rank_0():
    """It is waiting for rank 1, which comes later."""
    fast = pkb.compile(reduce, strict=True)
    call_well(fast)
    shorten_timeout()
    if dist.get_rank() == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            fast(ones())
    else:
        time.sleep(1)
    start = time.monotonic()
    with pytest.raises(pkb.Error) as raised:
        fast(ones())
        pkb.check()
    return str(raised.value), time.monotonic() - start


def test_ctrl_c_on_one_rank_ends_in_an_error_on_both(cpu_ranks):
    (own, _), (other, seconds) = cpu_ranks(2, fresh=True).run(interrupt_rank_0)
    assert "rank 0 left a call of reduce with KeyboardInterrupt" in own
    assert "waiting for rank 0" in other
    assert seconds < TIMEOUT + 2


def disagree():
    fast = pkb.compile(reduce, strict=True)
    # Both sides of the first are programs that the ranks have already run.
    call_well(fast, size=1024)
    call_well(fast, size=1022)
    messages = []
    for sides in (
        [(ones(1024),), (ones(1022),)],
        [(ones(dtype=torch.bfloat16),), (ones(dtype=torch.float16),)],
        [(ones(), dist.ReduceOp.SUM), (ones(), dist.ReduceOp.MAX)],
    ):
        with pytest.raises(pkb.Error) as raised:
            fast(*sides[dist.get_rank()])
        messages.append(str(raised.value))
        call_well(fast)
    return messages


def test_ranks_that_disagree_see_both_sides(ranks):
    for messages in ranks(2).run(disagree):
        sides = [("1024", "1022"), (" bf16", " f16"), ("sum", "max")]
        for message, words in zip(messages, sides, strict=True):
            assert all(word in message for word in (*words, "rank 0", "rank 1")), message


def change_alone():
    def step(x, total):
        total += reduce(x.sum(0))

    fast, total = pkb.compile(step, strict=True), 0 * ones(8)
    series = [(3, 3), (3, 5), (3, 3), (4, 5), (3, 5)]
    for rows in series:
        fast(ones((rows[dist.get_rank()], 8)), total)
    assert total.tolist() == [sum(map(sum, series))] * 8
    return fast.report()["compiles"]


def test_a_rank_may_change_its_shape_alone(ranks):
    assert max(ranks(2).run(change_alone)) <= 3


def call_in_opposite_orders():
    def gather(x):
        y = x.new_empty(2 * len(x))
        dist.all_gather_into_tensor(y, x)
        return y

    programs = [pkb.compile(reduce, strict=True), pkb.compile(gather, strict=True)]
    expected = [program(ones()) for program in programs]
    for program in programs[:: -1 if dist.get_rank() else 1]:
        with pytest.raises(pkb.Error, match=r"all_reduce.*all_gather|all_gather.*all_reduce"):
            program(ones())
    torch.testing.assert_close([program(ones()) for program in programs], expected)


def test_programs_called_in_opposite_orders_are_refused(ranks):
    ranks(2).run(call_in_opposite_orders)


def start(folder, is_uneven):
    def capture_slowly(*arguments):
        time.sleep(2.5 * TIMEOUT if is_cold else 0)
        return _capture.capture(*arguments)

    is_cold = is_uneven and dist.get_rank() == 1
    os.environ["PKB_CACHE_DIR"] = str(folder / ("cold" if is_cold else "warm"))
    if is_uneven:
        shorten_timeout()
    fast = pkb.compile(reduce, strict=True)
    with mock.patch("pkb._compiled.capture", capture_slowly):
        call_well(fast)
    return fast.report()["compiles"], fast.mlir()


def test_a_cold_and_slow_rank_is_waited_for(ranks, tmp_path):
    (_, module), _ = ranks(2, fresh=True).run(start, tmp_path, is_uneven=False)
    assert ranks(2, fresh=True).run(start, tmp_path, is_uneven=True) == [(0, module)] * 2


def index_out_of_range():
    fast = pkb.compile(lambda x, rows: reduce(x.index_select(0, rows)), strict=True)
    rows = torch.tensor([0, 1024 if dist.get_rank() == 1 else 1], device=harness.device())
    with pytest.raises(pkb.Error, match=r"out of range"):
        for _ in range(2):  # On a GPU, a rank that has finished hears of it in its next call.
            fast(ones(), rows)
            pkb.check()


def test_an_index_out_of_range_reaches_all_ranks(ranks):
    ranks(3, fresh=True).run(index_out_of_range)


def start_again(folder):
    fast = pkb.compile(lambda x: reduce(x) + dist.get_rank(), strict=True)
    results = [fast(ones())[0].item()]
    rank, backend = dist.get_rank(), dist.get_backend()
    dist.destroy_process_group()
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group(backend, store=store, rank=1 - rank, world_size=2)
    results.append(fast(ones())[0].item())
    pkb.check()
    return results


def test_a_function_outlives_its_process_group(ranks, tmp_path):
    assert ranks(2, fresh=True).run(start_again, tmp_path) == [[2, 3], [3, 2]]


_is_out_of_memory = False


def allocate():
    if _is_out_of_memory:
        raise torch.OutOfMemoryError("no room")


@torch.library.custom_op("test_faults::hungry", mutates_args=())
def hungry(x: torch.Tensor) -> torch.Tensor:
    allocate()
    return x.clone()


hungry.register_fake(torch.empty_like)

PLACES = {
    "first": lambda x: reduce(hungry(x)),
    "between": lambda x: reduce(hungry(reduce(x))) / 2,
    "last": lambda x: hungry(reduce(x)),
}


def run_out_in_pytorch(place):
    fast = pkb.compile(PLACES[place])
    for _ in "first", "warm":
        with (
            mock.patch(f"{__name__}._is_out_of_memory", dist.get_rank() == 1),
            warnings.catch_warnings(action="ignore"),
            pytest.raises(pkb.Error, match="rank 1 ran out of memory: no room") as raised,
        ):
            fast(ones())
        assert isinstance(raised.value, torch.OutOfMemoryError)
        assert torch.equal(fast(ones()), 2 * ones())
        assert fast.report()["status"] == "partial"


@pytest.mark.parametrize("place", PLACES)
def test_all_ranks_learn_that_an_op_of_pytorch_ran_out_of_memory(ranks, place):
    ranks(2).run(run_out_in_pytorch, place)


def run_out_on_a_gpu():
    fast, x = pkb.compile(reduce, strict=True), ones(1 << 26)
    for _ in "first", "warm":
        torch.cuda.empty_cache()
        if dist.get_rank() == 1:
            torch.cuda.set_per_process_memory_fraction(0.0)
        with pytest.raises(pkb.Error, match="rank 1 ran out of memory: CUDA out of memory"):
            fast(x)
        torch.cuda.set_per_process_memory_fraction(1.0)
        assert fast(x).min() == 2
    pkb.check()


@pytest.mark.gpu
def test_all_ranks_learn_that_one_has_no_room_for_its_results(cuda_ranks):
    cuda_ranks(2).run(run_out_on_a_gpu)
