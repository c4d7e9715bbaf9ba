from poolkeeper.worker.watches.watchers import DiscoveryPace
from support.model.pool import REF


def test_a_missing_kind_is_looked_for_ever_more_rarely_and_not_once_the_pool_is_corrected():
    pace = DiscoveryPace()

    def searches(start, end, *kinds):
        pace.note_lacking(REF, set(kinds), start)
        return sum(pace.is_due(now) for now in range(start, end, 3))

    assert searches(0, 12, "ScaledObjcet") >= 3
    assert searches(12, 3600, "ScaledObjcet") < 25
    assert searches(3600, 7200, "ScaledObjcet") == 12
    assert searches(7200, 7212, "ScaledObjcet", "Other") >= 3
    assert searches(7212, 9000) == 0
