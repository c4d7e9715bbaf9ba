"""Settings of the interpreter and the allocator that suit a long-lived event loop."""

import ctypes
import gc
import os
import platform
import sys

_THREAD_SWITCH_SECONDS = 0.001
_ALLOCATIONS_PER_COLLECTION = 10_000
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def tune_the_process() -> None:
    """Call this before any thread is started."""
    # After each system call the event loop waits this long for a thread that is planning.
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    # A full collection blocks the event loop, so it should not scan the imported modules too.
    gc.freeze()
    # Ended runs are old garbage, and would wait hours for the default number of young collections.
    # Python still runs a full collection only when the old objects have grown by a quarter.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 1, 1)
    # With an arena for each thread, no thread can reuse what another has freed, and memory grows.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
