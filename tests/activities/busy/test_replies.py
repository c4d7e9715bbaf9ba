import pytest

from poolkeeper.activities.busy.replies import count_jobs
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
    ("body", "metric", "jobs"),
    [
        (b"0", None, 0),
        (b" 0.0\r\n", None, 0),
        (b"False\n", None, 0),
        (b"\xef\xbb\xbftrue", None, 1),
        (b"3", None, 3),
        (b"1e-3", None, 1),
        (PAGE, "jobs", 11),
        (PAGE, 'jobs{state="running"}', 2),
        (PAGE, 'jobs{ state = "running", queue="a" }', 0),
        (PAGE, 'jobs{state!="done",queue!="a"}', 2),
        (PAGE, "jobs_total", 11),
        (PAGE, 'plain{queue=""}', 0),
        (PAGE.replace(b"\n", b"\r\n"), "plain", 0),
        (PAGE, "unused", 0),
    ],
)
def test_a_reply_gives_a_number_of_jobs(body, metric, jobs):
    assert count_jobs(body, metric) == jobs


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
        count_jobs(body, metric)
    assert caught.value.reason == "InvalidReply" and "canary" not in str(caught.value)
