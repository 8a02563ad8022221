"""The copier's entry point. The recorder runs it by path, with `python -I`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))
    from ranktape.record.copier import main

    main(*sys.argv[1:])
