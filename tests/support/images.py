"""Container images for the test cluster, made with no registry."""

import hashlib
import importlib.metadata
import importlib.util
import io
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

from packaging.requirements import Requirement

import ranktape
from support.commands import ROOT, run
from support.peers import peer, require

RANKTAPE_IMAGE = "example.com/ranktape:0.1.0"
PATH = "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"

_DOCKERFILE = ROOT / "deploy" / "Dockerfile"
_PYTHON = f"python{sysconfig.get_python_version()}"
_TO_RUN = ("base-files", "bash", "coreutils", "dash", "libc-bin", "libstdc++6", "python3")
_TO_BUILD = ("apt", "ca-certificates", "mawk", "netbase", "python3-venv")
_MANUALS = re.compile(r"/usr/share/(doc|info|locale|man)/")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"

# buildah writes under /etc, /run and /var, and its children drop LD_LIBRARY_PATH.
_IN_OWN_MOUNTS = """
for folder in /run /var/lib /var/cache; do mount --no-mtab -t tmpfs own $folder; done
mkdir etc.upper etc.work
mount -t overlay etc -o lowerdir=/etc,upperdir=etc.upper,workdir=etc.work /etc
ldconfig -X "$PEER"/usr/lib/*-linux-gnu "$PEER"/lib/*-linux-gnu
mkdir -p /etc/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
: >/etc/containers/registries.conf
buildah() { "$PEER/bin/buildah" --root "$PWD/store" --storage-driver overlay "$@"; }
buildah pull --quiet docker-archive:base.tar
buildah build --isolation chroot --network host --pull-never --disable-compression \
    --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 "$@"
"""


def write_layer(path, files):
    """`files` has, for each name, a text, a path to copy, or None for a folder for everyone."""
    with tarfile.open(path, "a", dereference=True) as layer:
        for name, content in files.items():
            if isinstance(content, Path):
                layer.add(content, name, filter=_for_everyone)
            elif content is None:
                _add(layer, name, type=tarfile.DIRTYPE, mode=0o1777)
            else:
                _add(layer, name, content.encode())
    return path


def _for_everyone(entry):
    entry.mode = 0o755
    return entry


def _add(archive, name, data=b"", **facts):
    entry = tarfile.TarInfo(name)
    for fact, value in {"size": len(data), **facts}.items():
        setattr(entry, fact, value)
    archive.addfile(entry, io.BytesIO(data))


def write_images(path, images):
    """An archive as `docker save` writes it. `images` has each name's layers and configuration."""
    manifest, digests = [], {}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    with tarfile.open(path, "w", copybufsize=1 << 20) as archive:
        for number, (name, (layers, config)) in enumerate(images.items()):
            for layer in set(layers) - digests.keys():
                with layer.open("rb") as file:
                    digests[layer] = hashlib.file_digest(file, "sha256").hexdigest()
                archive.add(layer, f"{digests[layer]}.tar")
            root = {"type": "layers", "diff_ids": [f"sha256:{digests[it]}" for it in layers]}
            facts = {"architecture": architecture, "os": "linux", "config": config, "rootfs": root}
            facts["history"] = [{} for _ in layers]
            _add(archive, f"{number}.json", json.dumps(facts).encode())
            files = [f"{digests[it]}.tar" for it in layers]
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": files})
        _add(archive, "manifest.json", json.dumps(manifest).encode())
    return path


def _debian_packages(wanted, with_essential):
    """Those, and the installed packages that they depend on."""
    columns = ("binary:Package", "db:Status-Status", "Essential", "Provides", "Pre-Depends")
    form = "\t".join(f"${{{it}}}" for it in columns) + ",${Depends}\n"
    rows = [it.split("\t") for it in run("dpkg-query", "-Wf", form).stdout.splitlines()]
    rows = [row for row in rows if row[1] == "installed"]

    def names(text):
        return re.findall(r"(?:^|[,|] ?)([\w.+-]+)", text)

    by_name = {name: row for row in rows for name in names(row[3])}
    by_name |= {names(row[0])[0]: row for row in rows}
    found, pending = set(), [by_name[name] for name in wanted]
    pending += [row for row in rows if with_essential and row[2] == "yes"]
    while pending:
        if (row := pending.pop())[0] not in found:
            found.add(row[0])
            for choices in map(names, map(str.strip, row[4].split(","))):
                pending += [by_name[name] for name in choices if name in by_name][:1]
    return sorted(found)


def debian_layer(path, can_build):
    """Stands for the Dockerfile's base: Debian and its Python, from this machine's packages."""
    require(
        shutil.which("dpkg-query") and Path("/usr/bin", _PYTHON).exists(), f"Debian's {_PYTHON}"
    )
    packages = _debian_packages(_TO_RUN + _TO_BUILD * can_build, can_build)
    listed = run("dpkg-query", "--listfiles", *packages).stdout.splitlines()
    files = {it for it in listed if it.startswith("/") and not _MANUALS.match(it)}
    if can_build:
        notes = Path("/var/lib/dpkg/info")
        files |= {str(it) for it in notes.iterdir() if it.stem in [*packages, "format"]}
        files |= {_CERTIFICATES}
    else:  # saves the time to compile it
        files |= set(map(str, Path("/usr/lib", _PYTHON).glob("**/__pycache__/*")))
    # dpkg lists /bin/sh, where /bin is a link to /usr/bin.
    real = {os.path.realpath(it) for it in set(map(os.path.dirname, files))}
    files = real | {
        os.path.join(os.path.realpath(os.path.dirname(it)), Path(it).name) for it in files
    }
    files = {it[1:] for it in files if os.path.lexists(it)} - {"", "dev", "proc", "sys", "tmp"}
    run("tar", "-cf", path, "-C", "/", "--no-recursion", "-T", "-", input="\n".join(sorted(files)))
    with tarfile.open(path, "a") as layer:
        for name, target in {"usr/local/bin/python": _PYTHON, "usr/bin/awk": "mawk"}.items():
            _add(layer, name, type=tarfile.SYMTYPE, linkname=f"/usr/bin/{target}")
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    made = {
        "tmp": None,
        "etc/passwd": Path("/usr/share/base-passwd/passwd.master"),
        "etc/group": Path("/usr/share/base-passwd/group.master"),
        "etc/apt/sources.list": "".join(
            f"deb http://deb.debian.org/{it} main\n"
            for it in (f"debian {release}", f"debian-security {release}-security")
        ),
        "var/lib/dpkg/status": run("dpkg-query", "--status", *packages).stdout,
    }
    return write_layer(path, made)


def _installed_files(requirement, seen):
    package = importlib.metadata.distribution(requirement.name)
    seen.add(package.name)
    yield from (str(it) for it in package.files if ".." not in it.parts)
    for needed in map(Requirement, package.requires or ()):
        extras = ({"extra": it} for it in ("", *requirement.extras))
        is_needed = not needed.marker or any(map(needed.marker.evaluate, extras))
        if is_needed and importlib.metadata.distribution(needed.name).name not in seen:
            yield from _installed_files(needed, seen)


def _build_stage_from_venv(root):
    """What the stage `build` would make in minutes, from what the tests' own install has made."""
    venv, own = root / "opt" / "ranktape", Path(sysconfig.get_path("purelib"))
    packages = venv / "lib" / _PYTHON / "site-packages"
    run("/usr/bin/python3", "-m", "venv", "--without-pip", venv)
    for name in _installed_files(Requirement("ranktape[s3]"), set()):
        compiled = importlib.util.cache_from_source(name) if name.endswith(".py") else name
        for file in {name, compiled}:
            if (own / file).exists() and "editable" not in file and not (packages / file).exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                _link(own / file, packages / file)
    for folder in ranktape.__path__:
        shutil.copytree(folder, packages / "ranktape", dirs_exist_ok=True, copy_function=_link)
    scripts = Path(sys.executable).parent
    shutil.copy(scripts / "ranktape", venv / "bin")
    script = (scripts / "ranktape-python").read_text().partition("\n")[2]
    (venv / "bin" / "ranktape-python").write_text(f"#!/opt/ranktape/bin/python\n{script}")
    (venv / "bin" / "ranktape-python").chmod(0o755)
    return root


def _link(source, target):
    if not os.path.exists(target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)


def build_ranktape(folder, base_layer, is_whole):
    """Builds deploy/Dockerfile as it is. Only the whole build runs its first stage."""
    [base] = set(re.findall(r"^FROM (\S+)", _DOCKERFILE.read_text(), re.MULTILINE))
    config = {"Env": [f"PATH={PATH}", "LANG=C.UTF-8", f"PIP_CERT={_CERTIFICATES}"]}
    write_images(folder / "base.tar", {f"docker.io/library/{base}": ([base_layer], config)})
    archive = folder / "ranktape.tar"
    options = ["--file", _DOCKERFILE, "--tag", f"docker-archive:{archive}:{RANKTAPE_IMAGE}"]
    if not is_whole:
        options += ["--build-context", f"build={_build_stage_from_venv(folder / 'stage')}"]
    run(
        *("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"),
        *([] if is_whole else ["--net"]),
        *("sh", "-ec", _IN_OWN_MOUNTS, "-", *options, ROOT),
        env={"PEER": str(peer("containers", "buildah").parents[1]), "TMPDIR": str(folder)},
        cwd=folder,
        timeout=1500,
    )
    for scratch in ("store", "stage"):
        shutil.rmtree(folder / scratch, ignore_errors=True)
    return archive
