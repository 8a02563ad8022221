"""Checks the tensor-core rules against libraries' machine code, or on captures.

For libraries it needs `cuobjdump` and `c++filt`, and a few GB in the temporary folder.
It fails if a rule contradicts the code.
"""

import argparse
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ranktape
from ranktape.model.compute.rules import load_rules

# From Volta on an instruction has 16 bytes, and its low 12 bits say what it does. nvdisasm names
# these HMMA, IMMA, DMMA, QMMA, HGMMA, IGMMA, QGMMA and UTC*MMA.
MATRIX_OPCODES = {0x237, 0x23C, 0x23F, 0x27A, 0x5EA, 0x9F0, 0x9F1, 0x9F3, 0xDF0}
VOLTAS_HMMA = 0x236  # later GPUs add integers with this one
MAX_OPCODES_OF_A_STUB = 8  # which stands in for a kernel on GPUs that cannot run it


def kernels_in(path: Path) -> Iterator[tuple[str, bool]]:
    """Each kernel's symbol, and whether it has a matrix instruction."""
    cubin = path.read_bytes()
    matrix_opcodes = MATRIX_OPCODES | ({VOLTAS_HMMA} if ".sm_7" in path.name else set())
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names_section = struct.unpack_from("<HH", cubin, 0x3C)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + 64 * i) for i in range(count)]
    for name_offset, offset, size in sections:
        start = sections[names_section][1] + name_offset
        name = cubin[start : cubin.index(b"\0", start)].decode()
        if name.startswith(".text."):
            opcodes = np.unique(np.frombuffer(cubin, "<u2", size // 2, offset)[::8] & 0xFFF)
            if len(opcodes) > MAX_OPCODES_OF_A_STUB:
                yield name.removeprefix(".text."), not matrix_opcodes.isdisjoint(opcodes.tolist())


def check_libraries(libraries: list[Path]) -> bool:
    found: list[tuple[str, bool]] = []
    for library in libraries:
        with TemporaryDirectory() as folder:
            command = ["cuobjdump", "-xelf", "all", str(library.resolve())]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            found += (it for path in Path(folder).iterdir() for it in kernels_in(path))
    symbols = "\n".join(symbol for symbol, _ in found)
    names = subprocess.check_output(["c++filt"], input=symbols, text=True).splitlines()
    multiplying = {name for name, (_, does) in zip(names, found, strict=True) if does}

    rules, outcomes = load_rules(), Counter[str]()
    for name in sorted(set(names)):
        answer = rules.uses_tensor_cores(name)
        is_right = answer == (name in multiplying)
        outcomes["unknown" if answer is None else "right" if is_right else "wrong"] += 1
        if answer is not None and not is_right:
            print(f"wrongly {answer}: {name[:150]}")
    print(f"{outcomes.total():,} kernels, {len(multiplying):,} on tensor cores: {dict(outcomes)}")
    return not outcomes["wrong"]


def show_unknown_shares(captures: list[Path]) -> None:
    rules, all_ns, all_unknown_ns = load_rules(), 0, 0
    for capture in captures:
        with ranktape.open(capture) as run:
            times = run.sql(
                "select name, max(registers), sum(end_ns - start_ns) from kernels group by 1"
            ).fetchall()
        total_ns = sum(ns for *_, ns in times)
        unknown_ns = sum(ns for *kernel, ns in times if rules.uses_tensor_cores(*kernel) is None)
        print(f"{unknown_ns / (total_ns or 1):8.2%} of {total_ns / 1e6:9.1f} ms  {capture.name}")
        all_ns, all_unknown_ns = all_ns + total_ns, all_unknown_ns + unknown_ns
    print(f"{all_unknown_ns / (all_ns or 1):8.2%} of {all_ns / 1e6:9.1f} ms  is unknown in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", nargs="+", type=Path)
    parser.add_argument("--captures", nargs="+", type=Path)
    options = parser.parse_args()
    if options.captures:
        show_unknown_shares(options.captures)
    if options.libraries and not check_libraries(options.libraries):
        sys.exit(1)


if __name__ == "__main__":
    main()
