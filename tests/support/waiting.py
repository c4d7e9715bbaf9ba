import asyncio
import inspect
import time


async def eventually(check, timeout=45, every=0.05):
    """Poll until `check` gives something true without an assertion failing, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"still {result!r}: {_source(check)}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(every)


def _source(check):
    code = getattr(check, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else check
