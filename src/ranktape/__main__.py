import sys

from ranktape.startup import set_apart_from_job


def main() -> int:
    set_apart_from_job()
    from ranktape.cli import main as command  # only now is it safe to import anything

    return command.main()


if __name__ == "__main__":
    sys.exit(main())
