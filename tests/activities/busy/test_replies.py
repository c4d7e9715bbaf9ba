import pytest

from poolkeeper.activities.busy.replies import says_busy
from poolkeeper.activities.errors import ExternalError

PAGE = b"""# HELP jobs Jobs
# TYPE jobs gauge
jobs{queue="a",state="running"} 0
jobs{queue="b, \\"c\\"",state="running"} 2 1700000000000
jobs{queue="a",state="done"} 9
jobs_total 11
plain 0
# TYPE unused gauge
broken{canary 1
odd NaN
"""


@pytest.mark.parametrize(
    ("body", "metric", "busy"),
    [
        (b"0", None, False),
        (b" 0.0\r\n", None, False),
        (b"False\n", None, False),
        (b"\xef\xbb\xbftrue", None, True),
        (b"3", None, True),
        (b"1e-3", None, True),
        (PAGE, "jobs", True),
        (PAGE, 'jobs{state="running"}', True),
        (PAGE, 'jobs{ state = "running", queue="a" }', False),
        (PAGE, 'jobs{state!="done",queue!="a"}', True),
        (PAGE, "jobs_total", True),
        (PAGE, 'plain{queue=""}', False),
        (PAGE.replace(b"\n", b"\r\n"), "plain", False),
        (PAGE, "unused", False),
    ],
)
def test_a_reply_says_busy_or_idle(body, metric, busy):
    assert says_busy(body, metric) is busy


@pytest.mark.parametrize(
    ("body", "metric"),
    [
        *(
            (body, None)
            for body in (b"", b"canary", b"-1", b"nan", b"inf", b'{"busy": 0}', b"\xff")
        ),
        (b"0", "jobs"),
        (b"<html>canary</html>", "jobs"),
        *((PAGE, metric) for metric in ("job", 'jobs{state="runing"}', "broken", "odd")),
    ],
)
def test_any_other_reply_is_neither_and_is_not_quoted(body, metric):
    with pytest.raises(ExternalError) as caught:
        says_busy(body, metric)
    assert caught.value.reason == "InvalidReply" and "canary" not in str(caught.value)
