"""Has an installed nsys export a report, whose format is closed. It writes only to `scratch`."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from ranktape.importers.capture.files import Unreadable, head_of
from ranktape.importers.nsys.installations import Installation, find_installations
from ranktape.util.progress import Progress

_TRAILER = b"U3w[END]"
_RELEASE = re.compile(rb"(?:Report|Stream) (\d{4})[@.](\d+)[@.](\d+)")
_BUILD = re.compile(rb"Report (\d{8,})\.")
# A copy that is bundled with another tool names only its build. Builds count up.
_KNOWN_BUILDS = {34861637: "2024.3.2", 37166530: "2026.1.0"}
_POLL_S = 0.2


class _Failed(Exception):
    """What a program of nsys's said last."""


def export_report(path: Path, is_stream: bool, scratch: Path, progress: Progress) -> Path:
    head = head_of(path)
    if not is_stream and path.suffix != ".qdrep":
        _require_trailer(path)
    failures = []
    for installation in find_installations():
        try:
            return _export(installation, path, is_stream, scratch, progress)
        except _Failed as failure:
            failures.append(f"nsys {installation.name} failed ({failure})")
    if not failures and (named := os.environ.get("RANKTAPE_NSYS")):
        failures.append(f"RANKTAPE_NSYS is {named}, which is no nsys that runs")
    raise Unreadable(
        f"needs Nsight Systems {_version_needed(head[:128], is_stream)}, "
        f"and {'; '.join(failures) or 'none was found'}. "
        "Install it from https://developer.nvidia.com/nsight-systems (it needs no GPU), and put it "
        "on the PATH or in RANKTAPE_NSYS. Or run `nsys export -t sqlite` where the file was "
        "recorded, and give the export"
    )


def _require_trailer(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_TRAILER), 0))
        if file.read() != _TRAILER:
            raise Unreadable("is cut off, and nsys reads only a whole report. Copy it again")


def _version_needed(head: bytes, is_stream: bool) -> str:
    if release := _RELEASE.search(head):
        version = b".".join(release.groups()).decode()
        return version + (" with its importer" if is_stream else " or later")
    if build := _BUILD.search(head):
        newer = [name for number, name in _KNOWN_BUILDS.items() if number >= int(build[1])]
        return f"{newer[0]} or later" if newer else f"build {int(build[1])} or later"
    return "as new as the one that recorded it"


def _export(
    installation: Installation, path: Path, is_stream: bool, scratch: Path, progress: Progress
) -> Path:
    report, export = scratch / "report.nsys-rep", scratch / "export.sqlite"
    stream = scratch / "stream.qdstrm"
    for leftover in (report, export, stream):
        leftover.unlink(missing_ok=True)
    if is_stream:
        stream.symlink_to(path)
        importer: list[Path | str] = (
            [installation.importer] if installation.importer else [installation.nsys, "import"]
        )
        # The importer also fails over events out of order, and may have written a report even so.
        try:
            _run([*importer, "--input-file", stream, "--output-file", report], scratch, progress)
        except _Failed:
            if not report.exists():
                raise
    else:
        report.symlink_to(path)  # nsys goes by the suffix
    command: list[Path | str] = [
        installation.nsys,
        "export",
        "--type",
        "sqlite",
        "--output",
        export,
    ]
    if installation.version >= (2025,):
        with contextlib.suppress(_Failed):  # not every such version has this flag, for payloads
            _run([*command, "--include-json", "true", report], scratch, progress)
            return export
        export.unlink(missing_ok=True)
    _run([*command, report], scratch, progress)
    return export


def _run(command: list[Path | str], scratch: Path, progress: Progress) -> None:
    log = scratch / "log"
    with log.open("wb") as out:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=out,
                cwd=scratch,
                env=os.environ | {"TMPDIR": str(scratch)},
            )
        except OSError as error:
            raise _Failed(error.strerror) from None
        try:
            while process.returncode is None:
                progress.advance(0)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_S)
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        lines = [line.strip() for line in log.read_text(errors="replace").splitlines()]
        telling = [line for line in lines if re.search("version|what:", line)]
        said = next(filter(None, telling or reversed(lines)), f"status {process.returncode}")
        raise _Failed(said.removeprefix("std::exception::what: ")[:200])
