"""Runs a command, and prints its exit code, seconds, CPU seconds and peak memory in bytes.

On Linux a child's peak is at least that of its parent, so the parent has to be as small as this.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time


def main() -> None:
    started = time.perf_counter()
    with subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(process.returncode, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)


if __name__ == "__main__":
    main()
