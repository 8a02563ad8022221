"""ticks.py SECONDS [STATUS]: a range each 50 ms, named for the wall clock at its start."""

import sys
import time
from pathlib import Path

import ranktape

end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end and not Path("enough").exists():
    with ranktape.range(f"{time.time():.3f}"):
        time.sleep(0.05)
sys.exit(int(sys.argv[2]) if sys.argv[2:] else 0)
