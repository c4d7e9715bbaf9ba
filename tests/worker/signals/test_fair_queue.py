"""Which pools may begin work that can wait."""

import asyncio
from functools import partial

from poolkeeper.worker.signals.fair_queue import FairQueue, Ticket


def tickets(turnstile, names):
    """Capitals are in another namespace."""
    calls = []
    return calls, [
        Ticket(turnstile, str(name.isupper()), partial(calls.append, name)) for name in names
    ]


async def test_pools_are_called_in_order_as_others_leave():
    turnstile = FairQueue(at_once=2, turn_seconds=3600)
    calls, (a, b, c, d, e) = tickets(turnstile, "abcde")
    assert [t.enter() for t in (a, b, c, d, e, c)] == [True, True, False, False, False, False]

    d.hand_in()
    a.hand_in()
    assert not a.enter()
    b.make_room()
    assert b.enter() and turnstile.is_crowded()
    c.hand_in()
    assert calls == [*"abcea"] and not turnstile.is_crowded()


async def test_a_slow_pool_loses_its_place_but_carries_on():
    turnstile, called = FairQueue(at_once=1, turn_seconds=0), asyncio.Event()
    slow, next_ = Ticket(turnstile, "", lambda: None), Ticket(turnstile, "", called.set)
    assert slow.enter() and not next_.enter()
    await called.wait()
    assert slow.enter() and next_.enter()


async def test_turns_lengthen_while_pools_overrun_theirs_and_no_longer(monkeypatch):
    timers = []

    def call_later(seconds, callback, ticket):
        timers.append((seconds, lambda: callback(ticket)))
        return asyncio.Future()

    def run_out(seconds):
        next(callback for length, callback in reversed(timers) if length == seconds)()
        return timers[-1][0]

    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "call_later", call_later)
        calls, (a, b, c, d, *others) = tickets(FairQueue(at_once=1, turn_seconds=3), "abcde")
        for ticket in (a, b, c, d, *others):
            ticket.enter()
        assert (run_out(3), run_out(6)) == (6, 9)

        a.hand_in()
        c.hand_in()
        assert timers[-1][0] == 6
        run_out(60)
        d.hand_in()
        assert timers[-1][0] == 3 and calls == [*"abcde"]

        for ticket in tickets(FairQueue(at_once=1, turn_seconds=3), "abcdefghij")[1]:
            ticket.enter()
        assert [run_out(timers[-1][0]) for _ in range(8)] == [6, 9, 12, 15, 18, 21, 21, 21]


async def test_a_long_line_in_one_namespace_does_not_hold_up_another():
    turnstile = FairQueue(at_once=1, turn_seconds=3600)
    calls, waiting = tickets(turnstile, names := "abcdeXY")
    for ticket in waiting:
        ticket.enter()
    turnstile.wake_the_waiting()
    assert calls == [*names] and not any(ticket.called for ticket in waiting[1:])

    del calls[1:]
    while turnstile.is_crowded():
        waiting[names.index(calls[-1])].hand_in()
    assert calls == [*"abXcYde"]


async def test_no_turn_runs_out_while_the_line_is_halted():
    halts, called = [False, True, True, True], asyncio.Event()
    turnstile = FairQueue(at_once=1, turn_seconds=0, is_halted=halts.pop)
    first, next_ = Ticket(turnstile, "", lambda: None), Ticket(turnstile, "", called.set)
    assert first.enter() and not next_.enter()
    await called.wait()
    assert not halts
