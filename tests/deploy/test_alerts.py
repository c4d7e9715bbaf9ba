from support.telemetry import check_with_promtool

POOL = 'namespace="shop",pool="crew"'


def test_an_alert_fires_once_a_pool_has_lacked_workers_for_a_quarter_of_an_hour(tmp_path):
    series = {
        f'poolkeeper_workers{{{POOL},state="Active"}}': "3x4 2x30",
        f"poolkeeper_workers_desired{{{POOL}}}": "3x35",
    }
    firing = 'count(ALERTS{alertname="PoolkeeperPoolLacksWorkers",alertstate="firing"})'
    check_with_promtool(tmp_path, series, firing, {"19m": None, "20m": 1})
