"""Which folders a tape may be mapped in."""

import os
import re
from pathlib import Path

# Local, and they overwrite in place, so a store into reserved space cannot block or fail.
_SAFE = {"ext2", "ext3", "ext4", "xfs", "tmpfs", "ramfs", "overlay", "f2fs", "jfs", "rootfs"}


def filesystem_type(path: Path) -> str | None:
    """Reads only the mount table, so it answers even when the filesystem does not."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return None
    found, depth = None, -1
    for line in mounts:
        fields = line.split(b" ")
        unescaped = re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), fields[4])
        mount_point = Path(os.fsdecode(unescaped))
        if path.is_relative_to(mount_point) and len(mount_point.parts) >= depth:
            found, depth = fields[fields.index(b"-") + 1].decode(), len(mount_point.parts)
    return found


def can_map_in(folder: Path) -> bool:
    return filesystem_type(folder) in (*_SAFE, None)


def spool_root_for(output: Path, *, assume_remote: bool = False) -> Path | None:
    """Where to map the tapes of `output`, or None to map them in place."""
    chosen = os.environ.get("RANKTAPE_SPOOL")
    if chosen:
        return Path(chosen).absolute()
    if not assume_remote and can_map_in(output):
        return None
    for candidate in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"):
        # The name is checked before it is followed, since it may be on the stalled server.
        if candidate and filesystem_type(Path(candidate)) in _SAFE:
            folder = Path(candidate).resolve()
            if filesystem_type(folder) in _SAFE and os.access(folder, os.W_OK):
                return folder
    return None
