"""The peak memory of `tackroom batch` on 10,000 rows, beside that on 1,000. The model is scripted, behind HTTP."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import print_table

from tackroom.testing import StrictServer, say

MANIFEST = """
version: 1
providers:
  lab: {base_url: URL, key_env: LAB_KEY, max_output: 200, price: {input: 1, output: 1}}
agents:
  sorter:
    model: lab:scripted
    harness: {tools: []}
    contract:
      input: {type: object, properties: {id: {type: integer}, text: {type: string}}, required: [id, text]}
      output: {type: object, properties: {label: {type: string}}, required: [label]}
"""
# A process starts with its parent's peak, so a small one stands between this program and the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""
BATCH = "batch", "rows.csv", "--task", "Sort: {text}", "--budget", "100", "--results", "out.csv", "--trust"


def measure(rows: int) -> tuple[float, float, float]:
    """MiB, seconds of CPU, and seconds."""
    with tempfile.TemporaryDirectory() as name, StrictServer(lambda _: say('{"label": "late"}')) as server:
        (project := Path(name, "project")).mkdir()
        (project / "tackroom.yaml").write_text(MANIFEST.replace("URL", server.base_url("chat")))
        text = "My parcel has not come. " * 10
        (project / "rows.csv").write_text("id,text\n" + "".join(f"{n},{n}: {text}\n" for n in range(rows)))
        env = {"PATH": os.environ["PATH"], "HOME": name, "TACKROOM_HOME": f"{name}/home", "LAB_KEY": server.key}
        words, began = [sys.executable, "-S", "-c", MEASURE, sys.executable, "-m", "tackroom", *BATCH], time.monotonic()
        peak, cpu = subprocess.check_output(words, cwd=project, env=env).split()
        assert len(server.requests) == rows == (project / "out.csv").read_text().count(",accepted,")
    return int(peak) / 1024, float(cpu), time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[1000, 10_000])
    measured = {rows: measure(rows) for rows in parser.parse_args().rows}
    first, ratios = next(iter(measured.values()))[0], []
    table = []
    for rows, (peak, cpu, seconds) in measured.items():
        ratios.append(peak / first)
        table.append([f"{rows:,}", f"{peak:.1f}", f"{ratios[-1]:.2f}", f"{cpu / rows * 1000:.1f}", f"{seconds:.0f}"])
    print_table(["Rows", "Peak MiB", "Ratio", "CPU ms a row", "Seconds"], table)
    sys.exit("That is more than a tenth above the first." if max(ratios) > 1.1 else 0)


if __name__ == "__main__":
    main()
