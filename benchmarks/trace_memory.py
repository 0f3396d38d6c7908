"""Shows that `leaksim trace` and `leaksim tvla` take no more memory for ten times as many traces."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import command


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
            trace = ("trace", arguments.scenario, "-o", path, "--noise", 1, "--int16", "--jobs", 1)
            command(*trace, "--traces", 1)  # builds the firmware
            small, large = (
                (command(*trace, "--traces", traces), command("tvla", path), path.stat().st_size)
                for traces in (arguments.traces, 10 * arguments.traces)
            )
        for name, few, many in (("trace", small[0], large[0]), ("tvla", small[1], large[1])):
            cost = (many.cpu_seconds - few.cpu_seconds) / (large[2] - small[2]) * 1e9
            peaks = f"{few.megabytes:.0f} | {many.megabytes:.0f} | {many.megabytes / few.megabytes:.2f}"
            print(f"| `{name}` | .{suffix} | {peaks} | {cost:.1f} |")


if __name__ == "__main__":
    main()
