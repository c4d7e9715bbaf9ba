from poolkeeper.plan.backoff import Backoff


def test_the_delay_doubles_until_it_reaches_the_longest():
    backoff = Backoff(first=0.5, longest=5)
    assert [backoff.delay(attempts) for attempts in range(6)] == [0.5, 1, 2, 4, 5, 5]


def test_any_number_of_attempts_gives_the_longest_delay():
    assert Backoff(first=0.5, longest=5).delay(10**30) == 5
