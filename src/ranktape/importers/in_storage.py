"""Has a cluster's workers convert a run where it lies in object storage, each a part."""

import secrets
from pathlib import Path

from ranktape.importers.part import load_part
from ranktape.parallel import OutOfReach, Workers
from ranktape.runformat.part import END_FILE, Part
from ranktape.store.segments import list_segments
from ranktape.transfer.bucket import BucketSource, BucketTarget
from ranktape.transfer.copying import copy_parts
from ranktape.transfer.fetching import find_stored
from ranktape.transfer.folder_source import FolderSource
from ranktape.transfer.folder_target import FolderTarget
from ranktape.transfer.items import MANIFEST, Item
from ranktape.transfer.storage import Storage, StorageError
from ranktape.util.progress import Progress
from ranktape.util.scratch import temporary_folder


def convert_in_storage(url: str, progress: Progress, workers: Workers) -> None:
    """What the workers leave is converted once it has been fetched."""
    source = BucketSource(find_stored(url)[0])
    items = source.unconverted(source.items())
    ended = {item.part for item in items if item.name.endswith(END_FILE)}
    ended -= {item.part for item in items if not item.is_final}
    sizes = dict.fromkeys(sorted(ended & {item.part for item in items if item.is_tape}), 0)
    for item in items:
        if item.is_tape and item.part in sizes:
            sizes[item.part] += item.size
    urls = source.part_urls()
    progress.begin("Converting tapes", sum(sizes.values()))
    done = workers.map(_convert_part, [urls[size] for size in sizes], len(sizes), 0, lambda _: None)
    for _, size in zip(done, sizes.values(), strict=True):
        progress.advance(size)


def segment_urls(url: str, copy: Path) -> dict[Path, str]:
    """Where the segments of a fetched copy came from. A copy numbers them anew."""
    source = BucketSource(find_stored(url)[0])
    manifests = [item for item in source.items() if item.is_manifest]
    part_urls, urls = source.part_urls(), {}
    for item in manifests:
        stored = source.read_whole(item)
        below_part = item.name.removeprefix(item.part).removesuffix(f"/{MANIFEST}")
        for manifest in (copy / "parts" / item.part).glob(f"tables/[0-9]*/{MANIFEST}"):
            if manifest.read_bytes() == stored:
                urls[manifest.parent.resolve()] = part_urls[item.part] + below_part
    return urls


def _convert_part(url: str) -> None:
    run_url, _, name = url.rpartition("/parts/")
    try:
        with temporary_folder() as folder:
            part = Part(folder / "run" / "parts" / name)
            source = BucketSource(Storage(url))
            copy_parts(source, FolderTarget(part.run), source.unconverted)
            fetched = {segment.path for segment in list_segments(part.path / "tables")[0]}
            load_part(part, folder, Progress(), live=False)
            for segment in list_segments(part.path / "tables")[0]:
                if segment.path not in fetched:
                    # Storage has no rename to settle a race, so no other writer may pick its name.
                    number = str(10**14 + secrets.randbelow(10**14))
                    _send(part, segment.path.rename(segment.path.with_name(number)).name, run_url)
    except (StorageError, OSError) as error:
        raise OutOfReach(f"a worker failed: {error}".rstrip(".")) from None


def _send(part: Part, segment: str, run_url: str) -> None:
    def of_segment(items: list[Item]) -> list[Item]:
        return [item for item in items if f"/tables/{segment}/" in item.name]

    target = BucketTarget(Storage(run_url), deletes_tapes=False)
    copy_parts(FolderSource(lambda: [part.run]), target, of_segment)
