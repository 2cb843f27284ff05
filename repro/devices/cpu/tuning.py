"""What is set for speed on a CPU: the allocator, OpenMP, and how much is worked on at once."""

import ctypes
import mmap
import os
import platform
import sys
from functools import cache

# So that each stage finds its input in the processor's cache.
AUGMENT_BATCH_PIXELS = 640 * 640
PREDICT_BATCH_PIXELS = 2 * 640 * 640

SPIN_COUNT = "GOMP_SPINCOUNT"  # how long torch's threads spin before they sleep

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def limit_openmp_spin() -> None:
    """Call before torch is imported. By default, one other busy process slows a run many times."""
    os.environ.setdefault(SPIN_COUNT, "2000")


@cache
def tune_malloc() -> None:
    """Keep freed memory. Otherwise each large tensor is paged in afresh at every step.

    The process never shrinks again, so this is only for processes that are ours.
    """
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return
    import resource  # Windows has none

    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # The first step still pages in gigabytes, which is quicker in huge pages. So mark the addresses
    # that the heap will grow into. They cost nothing until used, unless RLIMIT_AS is set.
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
        libc.valloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.valloc(size))
        if block:
            libc.madvise(block, size, mmap.MADV_HUGEPAGE)
            libc.free(block)
