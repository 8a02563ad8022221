"""The entry point of joining.py. A Ray worker runs it by path, with `python -I`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))
    from ranktape.record.joining import main

    main(sys.argv[1])
