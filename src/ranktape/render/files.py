"""Output files appear whole, or not at all."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import draft_folder, temporary_folder

# Always the same, so that writing again replaces it. TensorBoard would show both.
EVENT_FILE = "events.out.tfevents.0.ranktape"

_DRAFT_PREFIX = ".ranktape-draft-"


@contextlib.contextmanager
def replacing(path: Path, drafts: Path | None = None, flag: str = "-o") -> Iterator[Path]:
    """Gives the path to write to, in `drafts` or else beside `path`."""
    with _explained(path, flag):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which is not to be replaced
            with path.open("wb") as out, temporary_folder() as scratch:
                yield scratch / "draft"
                with (scratch / "draft").open("rb") as written:
                    shutil.copyfileobj(written, out)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(drafts or target.parent, _DRAFT_PREFIX) as folder:
            (folder / "draft").touch()
            yield folder / "draft"
            (folder / "draft").replace(target)


@contextlib.contextmanager
def replacing_all(folder: Path, names: Sequence[Path], flag: str = "-o") -> Iterator[list[Path]]:
    """For files that belong together. They take their places in order, once all are written."""
    with _explained(folder, flag):
        folder.mkdir(parents=True, exist_ok=True)
        with draft_folder(folder, _DRAFT_PREFIX) as own:
            drafts = [own / str(number) for number in range(len(names))]
            yield drafts
            for draft, name in zip(drafts, names, strict=True):
                with _explained(folder / name, flag):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(folder / name)


@contextlib.contextmanager
def _explained(path: Path, flag: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RanktapeError(
            f"cannot write {path}: {error.strerror or error}. Give {flag} another path."
        ) from None
