"""How the hosts of a team agree, gather and wait, with no compiled function."""

import os
import random
import socket
import time
from pathlib import Path
from unittest import mock

import pytest
import torch.distributed as dist

import pkb
from pkb._execution import Team, busy, rows, waiting

TIMEOUT = 1


def everyone():
    return Team.of(tuple(range(dist.get_world_size())))


def shorten_timeout():
    """Only once all ranks have started, which may take longer."""
    dist.barrier()
    os.environ["PKB_TIMEOUT"] = str(TIMEOUT)


def agree_at_random(rounds, team=None):
    team, shared = team or everyone(), random.Random(0)
    for _ in range(rounds):
        word = shared.choice([0, 1, 2**63 - 1, shared.getrandbits(63)])
        odd_one, late = shared.randrange(2 * len(team.ranks)), shared.randrange(200)
        if team.place == late:
            time.sleep(0.002)
        agreed = team.agree(word ^ 1 if team.place == odd_one else word)
        assert agreed == (word != 0 and odd_one >= len(team.ranks))
    return team.gather({"place": team.place, "text": 'é\0"'})


@pytest.mark.parametrize("world", [2, 3, 8])
def test_agree_says_whether_all_words_are_equal(cpu_ranks, world):
    values = [{"place": place, "text": 'é\0"'} for place in range(world)]
    assert cpu_ranks(world).run(agree_at_random, 400) == [values] * world


def test_a_process_alone_needs_no_process_group():
    team = Team.of((0,))
    assert (team.agree(7), team.agree(0), team.gather((1, 2))) == (True, False, [[1, 2]])
    with pytest.raises(pkb.Error, match=r"rank 0 of 1 cannot call .* ranks \[0, 1\]"):
        Team.of((0, 1))


def use_subsets():
    teams = [ranks for ranks in [(2, 0), (1, 2), (1,)] if dist.get_rank() in ranks]
    return [Team.of(ranks).gather(dist.get_rank()) for ranks in teams]


def test_only_members_take_part(cpu_ranks):
    assert cpu_ranks(3).run(use_subsets) == [[[2, 0]], [[1, 2], [1]], [[2, 0], [1, 2]]]


def move_to_tcp_store():
    """As without torchrun: rank 0 holds the store."""
    rank, world = dist.get_rank(), dist.get_world_size()
    listener = socket.create_server(("127.0.0.1", 0))
    port = everyone().gather(listener.getsockname()[1])[0]
    dist.destroy_process_group()
    descriptor = listener.detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, world, rank == 0, master_listen_fd=descriptor)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    return store


def count_keys(store):
    dist.barrier()
    count = store.num_keys()
    dist.barrier()
    return count


def meet_again_and_leave_nothing(on_one_host):
    old = everyone()
    store = move_to_tcp_store()
    team = everyone()
    assert old.expired and not team.expired
    before = count_keys(store)
    folder = rows._SHARED_FOLDER if on_one_host or team.place != 1 else Path("/nonexistent")
    with mock.patch.object(rows, "_SHARED_FOLDER", folder):
        agree_at_random(100, team)
    assert bool(team._spins) == on_one_host
    assert not (rows._SHARED_FOLDER / team._name).exists()
    # More than a TCPStore takes in one value.
    sizes = [9 << 20, 0, 5]
    assert team.gather("x" * sizes[team.place]) == ["x" * size for size in sizes]
    return count_keys(store) - before


@pytest.mark.parametrize(("on_one_host", "keys"), [(True, 0), (False, 2 * 3)])
def test_a_new_process_group_gets_a_new_team(cpu_ranks, on_one_host, keys):
    assert cpu_ranks(3, fresh=True).run(meet_again_and_leave_nothing, on_one_host) == [keys] * 3


def timed_error(step):
    start = time.monotonic()
    with pytest.raises(pkb.Error) as raised:
        step()
    return str(raised.value), time.monotonic() - start


def wait_for_an_absent_rank(has_met):
    team = everyone()
    if has_met:
        team.agree(1)
    shorten_timeout()
    if team.place == 1:
        return None
    return [timed_error(lambda: team.agree(1, "the test")), timed_error(lambda: team.gather(1))]


@pytest.mark.parametrize("has_met", [False, True])
def test_a_wait_ends_at_the_deadline_and_later_ones_at_once(cpu_ranks, has_met):
    results = cpu_ranks(3, fresh=True).run(wait_for_an_absent_rank, has_met)
    for rank in (0, 2):
        (first, seconds), (second, more_seconds) = results[rank]
        assert first == second == f"rank {rank} timed out after 1 s waiting for rank 1 in the test"
        assert TIMEOUT <= seconds < 3 * TIMEOUT and more_seconds < TIMEOUT


def wait_in_a_chain():
    """Rank 0 waits for rank 1, which waits for rank 2, and neither team has met."""
    shorten_timeout()
    rank = dist.get_rank()
    if rank == 2:
        with busy():
            time.sleep(2.5 * TIMEOUT)
    return [Team.of(ranks).agree(1) for ranks in [(1, 2), (0, 1)] if rank in ranks]


def test_a_busy_rank_extends_all_waits_that_hang_on_it(cpu_ranks):
    assert cpu_ranks(3, fresh=True).run(wait_in_a_chain) == [[True], [True, True], [True]]


def die_while_busy():
    store = move_to_tcp_store()  # noqa: F841 - It ends with rank 0.
    team = everyone()
    team.agree(1)
    shorten_timeout()
    if team.place == 0:
        with busy():
            time.sleep(1.5 * TIMEOUT)
            os._exit(0)
    return timed_error(lambda: team.agree(1))


def test_a_rank_that_died_while_busy_does_not(cpu_ranks):
    _, (message, seconds) = cpu_ranks(2, fresh=True).run(die_while_busy, may_exit=[0])
    assert "waiting for rank 0" in message and 1.5 * TIMEOUT < seconds < 5 * TIMEOUT


def wait_in_a_circle():
    shorten_timeout()
    rank = dist.get_rank()
    with busy():
        return timed_error(lambda: Team.of((rank, 1 - rank)).agree(1))[0]


def test_busy_ranks_that_wait_for_each_other_give_up(cpu_ranks):
    for rank, message in enumerate(cpu_ranks(2, fresh=True).run(wait_in_a_circle)):
        assert f"waiting for rank {1 - rank}" in message


def fail_on_one_member():
    def step():
        if team.place == 1:
            raise pkb.CompileError("refused")

    team = everyone()
    with pytest.raises(pkb.CompileError, match=r"^refused$"):
        team.together(step, "the test")
    with pytest.raises(pkb.Error, match="rank 2 raised ZeroDivisionError"):
        team.together(lambda: 1 / (team.place - 2), "the test")
    return team.together(lambda: team.place, "the test")


def test_a_step_fails_on_all_members_or_none(cpu_ranks):
    assert cpu_ranks(3).run(fail_on_one_member) == [0, 1, 2]


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan"])
def test_a_bad_timeout_is_refused(monkeypatch, text):
    monkeypatch.setenv("PKB_TIMEOUT", text)
    with pytest.raises(pkb.Error, match=f"PKB_TIMEOUT .* '{text}'"):
        waiting.timeout_seconds()
