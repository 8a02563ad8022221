"""How often the report names the right ranks, cause and cost, in jobs whose faults are known."""

import argparse
import sys

import framework_jobs
import real_jobs
import simulated_jobs
import simulated_links

# Each has `add_arguments(parser)`, and `main(options)`, which returns an exit status.
COMMANDS = {
    "simulated": simulated_jobs,
    "links": simulated_links,
    "real": real_jobs,
    "frameworks": framework_jobs,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__))
    options = parser.parse_args()
    return COMMANDS[options.command].main(options)


if __name__ == "__main__":
    sys.exit(main())
