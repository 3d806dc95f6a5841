"""Run random nets in BVLC Caffe and in caffe-py, and print those that differ.

    python -m tools.fuzz_against_caffe PYTHON_WITH_BVLC_CAFFE [--first SEED] [--count N]

Add a net that shows a fault to tests/conformance/nets.txt.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from tests.conformance import procedure
from tests.conformance.recordings import TOLERANCE, assert_matches, read_recordings
from tests.random_nets import random_net

ROUNDING = 0.05  # Some gradients are zero but for rounding, such as that of a bias before BatchNorm.
LOOSE_TOLERANCE = 5e-3  # Such gradients, and Caffe's float32 sums of many terms, can be off by this much.


def difference(net: str, recording: dict[str, Any], tolerance: float) -> str | None:
    try:
        assert_matches(net, recording, tolerance, ROUNDING)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    nets = {f"random_{seed}": random_net(seed, like_caffe=True) for seed in seeds}
    with tempfile.TemporaryDirectory() as folder:
        listing, recorded = Path(folder, "nets.txt"), Path(folder, "recorded.npz")
        listing.write_text("".join(f"# case: {name}\n{text}" for name, text in nets.items()))
        subprocess.run([options.python, procedure.__file__, listing, recorded], check=True, stderr=subprocess.DEVNULL)
        recordings = read_recordings(recorded)
    verdicts: Counter[str] = Counter()
    for name, recording in recordings.items():
        if not difference(nets[name], recording, TOLERANCE):
            verdicts["agree"] += 1
        elif complaint := difference(nets[name], recording, LOOSE_TOLERANCE):
            verdicts["differ"] += 1
            print(f"# case: {name}\n# {complaint}\n{nets[name]}", flush=True)
        else:
            verdicts[f"agree only within {LOOSE_TOLERANCE}"] += 1
    print(f"# {dict(verdicts)}; Caffe cannot run {len(nets) - len(recordings)}")
    return int(verdicts["differ"] > 0)


if __name__ == "__main__":
    sys.exit(main())
