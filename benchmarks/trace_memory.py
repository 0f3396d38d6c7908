"""Shows that `leaksim trace` and `leaksim tvla` take no more memory for ten times as many traces."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def measured(*words: object) -> tuple[float, float]:
    """The peak memory of a command in MB, and its CPU seconds."""
    command = [sys.executable, "-m", "leaksim", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
        sys.exit(f"leaksim {words[0]} failed")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", default="aes-table-plain")
    parser.add_argument("--traces", type=int, default=2048, help="of the smaller file")
    parser.add_argument("--formats", nargs="+", default=["npz", "npy", "h5", "trs"])
    arguments = parser.parse_args()
    print("| Command | Format | Peak MB | With ten times the traces | Ratio | CPU s per GB |")
    print("|---|---|---|---|---|---|")
    for suffix in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"traces.{suffix}"
            trace = (
                "trace",
                arguments.scenario,
                "-o",
                path,
                "--noise",
                1,
                "--int16",
                "--jobs",
                1,
                "--traces",
            )
            measured(*trace, 1)  # builds the firmware
            small, large = (
                (measured(*trace, traces), measured("tvla", path), path.stat().st_size)
                for traces in (arguments.traces, 10 * arguments.traces)
            )
        for name, few, many in (("trace", small[0], large[0]), ("tvla", small[1], large[1])):
            cost = (many[1] - few[1]) / (large[2] - small[2]) * 1e9
            peaks = f"{few[0]:.0f} | {many[0]:.0f} | {many[0] / few[0]:.2f}"
            print(f"| `{name}` | .{suffix} | {peaks} | {cost:.1f} |")


if __name__ == "__main__":
    main()
