"""Run random nets in BVLC Caffe and in caffe-py, and print those that differ.

    python -m tools.fuzz_against_caffe PYTHON_WITH_BVLC_CAFFE [--first SEED] [--count N]

Add a net that shows a fault to tests/conformance/nets.txt.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conformance import procedure
from tests.conformance.recordings import assert_matches, read_recordings
from tests.random_nets import random_net

ROUNDING = 0.05  # Some gradients are zero but for rounding, such as that of a bias before BatchNorm.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    nets = {
        f"random_{seed}": random_net(seed, like_caffe=True)
        for seed in range(options.first, options.first + options.count)
    }
    with tempfile.TemporaryDirectory() as folder:
        listing, recorded = Path(folder, "nets.txt"), Path(folder, "recorded.npz")
        listing.write_text("".join(f"# case: {name}\n{text}" for name, text in nets.items()))
        subprocess.run([options.python, procedure.__file__, listing, recorded], check=True, stderr=subprocess.DEVNULL)
        recordings = read_recordings(recorded)
    failed = 0
    for name, recording in recordings.items():
        try:
            assert_matches(nets[name], recording, ROUNDING)
        except Exception as error:
            failed += 1
            print(f"# case: {name}\n# {type(error).__name__}: {error}\n{nets[name]}", flush=True)
    print(f"# {len(recordings) - failed} agree, {failed} differ, and Caffe cannot run {len(nets) - len(recordings)}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
