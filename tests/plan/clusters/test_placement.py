"""Dividing a pool among clusters, moving it, and giving up on one."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolkeeper.plan.cleanup.abandon import request_for
from poolkeeper.plan.clusters.placement import divide, hand_over
from support.model import Model

weightings = st.dictionaries(st.sampled_from("abcde"), st.integers(1, 1000), min_size=1)


def placed(after=None, **weights):
    clusters = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return {"clusters": clusters, "failoverAfter": after}


def spread_out(**spec):
    return Model(remotes=["east", "west"], replicas=4, **spec).settle()


@given(st.integers(0, 60), weightings)
def test_the_division_is_websters_as_if_dealt_one_by_one(total, weights):
    dealt = dict.fromkeys(weights, 0)
    for _ in range(total):
        dealt[min(weights, key=lambda n: (Fraction(2 * dealt[n] + 1, weights[n]), n))] += 1
    assert divide(total, weights) == dealt


@given(st.integers(0, 100_000), weightings)
def test_one_more_worker_or_one_cluster_fewer_costs_no_cluster_a_worker(total, weights):
    shares = divide(total, weights)
    assert sum(shares.values()) == total
    for other in divide(total + 1, weights), divide(total, dict(list(weights.items())[1:])):
        assert all(other[name] >= shares[name] for name in other)


@pytest.mark.parametrize(("ready_in_b", "kept_in_a"), [(0, 4), (1, 3), (4, 0)])
def test_a_cluster_keeps_workers_until_others_have_ready_ones(ready_in_b, kept_in_a):
    assert hand_over({"b": 4}, {"a": 4}, {"a": 4, "b": ready_in_b}) == {"a": kept_in_a, "b": 4}


def test_a_standby_takes_over_only_after_the_delay_and_gives_back():
    model = spread_out(placement=placed("1m", east=1, west=0))
    model.clusters["east"].reachable = False
    assert model.settle().wait(seconds=59).settle().spread() == {"east": 4}
    assert {record.state for record in model.records.values()} == {"Unready"}
    assert model.wait(seconds=1).settle().spread() == {"east": 4, "west": 4}

    model.clusters["east"].reachable = True
    assert model.settle().spread() == {"east": 4}


def test_a_request_to_abandon_holds_for_one_outage_only():
    model = spread_out(placement=placed(east=1))
    east = model.clusters["east"]
    east.reachable = False
    model.request(abandon=request_for(model.settle().pool, "cluster/east"))
    east.reachable = True
    model.settle().wait(minutes=1)
    east.reachable = False
    model.delete_pool()
    (pending,) = model.settle().pool.status.pending_deletions
    assert pending.target == "the objects and pods in cluster east"

    model.request(abandon=request_for(model.pool, "cluster/east"))
    assert model.settle().pool is None
    assert not (model.records or model.extras["worker_clusters"]["east"].finalizers)
