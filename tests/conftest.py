import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# The suite is bound by CPU. With these, the sandbox's servers collect garbage less often, and do
# not spin while they look for work on a second core.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")

# The operators under test must not export to the developer's own collector.
for name in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[name]


def pytest_configure(config):
    config.addinivalue_line("markers", "extended: run by `make test-extended`, not by `make test`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips((yield))


def _without_skips(report):
    """In CI a skipped test means a missing tool, which would otherwise go unnoticed."""
    if os.environ.get("FAIL_ON_SKIP") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"FAIL_ON_SKIP is set: {report.longrepr[2]}"
    return report
