from poolkeeper.plan.preview import preview
from support.model import Model


def test_a_first_version_under_a_router_lists_the_steps_that_a_takeover_would_run():
    rollout = {"strategy": "Progressive", "steps": [{"percent": 5, "pause": "1m"}]}
    model = Model(registry="temporal", rollout=rollout)
    changes = preview(model.view(), model.pool, model.now).changes
    (detail,) = (change.detail for change in changes if change.action == "roll out")
    assert detail.startswith("5% for 1m, then 100%") and "skipped unless" in detail
