"""How much sooner a sweep ends with two local workers than with one.

python benchmarks/workers.py [--runs N] [--steps N]

Both sides run the real command on the same CartPole runs, so the times include starting the driver and its workers,
and sending the runs back. Use an idle machine with at least two cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def oirl(line, folder):
    start = time.perf_counter()
    command = [sys.executable, "-m", "imitation_oirl", *line.split(), "--quiet"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=180_000)
    args = parser.parse_args()
    seeds = " ".join(map(str, range(args.runs)))
    sweep = f"sweep --env CartPole-v1 --demos demos.npz --steps {args.steps} --seeds {seeds}"
    with tempfile.TemporaryDirectory() as folder:
        oirl("record --expert --env CartPole-v1 --out demos.npz", folder)
        one, two = (oirl(f"{sweep} --workers {n} --out {n}", folder) for n in (1, 2))
        same = Path(folder, "1/results.csv").read_text() == Path(folder, "2/results.csv").read_text()
    print(f"{args.runs} runs of {args.steps:,} steps. One worker: {one:.1f} s; two: {two:.1f} s; {one / two:.2f}x")
    print("Their scores are the same." if same else "Their scores differ.")


if __name__ == "__main__":
    main()
