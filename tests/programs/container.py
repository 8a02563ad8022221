"""Becomes a container's first process. Run in new mount and PID namespaces, with a JSON plan."""

import ctypes
import json
import os
import signal
import sys

READ_ONLY, REMOUNT, BIND, RECURSIVE = 1, 32, 4096, 16384
NO_NEW_PRIVILEGES = 38

libc = ctypes.CDLL(None, use_errno=True)
plan = json.loads(sys.argv[1])
root = plan["root"]


def mount(source, target, kind="", flags=0, options=""):
    texts = (source.encode(), target.encode(), kind.encode())
    if libc.mount(*texts, ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def place(path, is_folder=True):
    os.makedirs(root + (path if is_folder else os.path.dirname(path)), exist_ok=True)
    if not os.path.lexists(root + path):
        open(root + path, "w").close()
    return root + path


def bind(source, path, is_read_only):
    target = place(path, os.path.isdir(source))
    mount(source, target, flags=BIND | RECURSIVE)
    if is_read_only:
        mount("", target, flags=BIND | REMOUNT | READ_ONLY)


os.umask(0o022)
mount("image", root, "tmpfs", options="mode=755")
# A pod's volume at /tmp would hide a checkout that lies there, so those are bound last.
in_tmp = [folder for folder in plan["folders"] if folder.startswith("/tmp/")]
for folder in plan["folders"]:
    if folder in in_tmp:
        continue
    if os.path.islink(folder):
        os.symlink(os.readlink(folder), root + folder)
    elif os.path.exists(folder):
        bind(folder, folder, True)
for path, text in plan["files"].items():
    with open(place(path, False), "w") as file:
        file.write(text)
os.chmod(place("/tmp"), 0o1777)
mount("proc", place("/proc"), "proc")
bind("/dev", "/dev", False)
bind("/sys", "/sys", False)
for arguments in plan["mounts"]:
    bind(*arguments)
for folder in in_tmp:
    bind(folder, folder, True)
if plan["is_read_only"]:
    mount("", root, flags=REMOUNT | READ_ONLY)
os.chroot(root)
os.chdir("/")
os.setgroups([])
os.setgid(plan["user"])
os.setuid(plan["user"])
libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvpe(plan["command"][0], plan["command"], plan["variables"])
