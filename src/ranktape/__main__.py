import gc
import sys

from ranktape.startup import set_apart_from_job


def main() -> int:
    set_apart_from_job()
    from ranktape.cli import main as command  # only now is it safe to import anything

    status = command.main()
    gc.freeze()  # or the exit walks all the libraries' objects, for a tenth of a short command
    return status


if __name__ == "__main__":
    sys.exit(main())
