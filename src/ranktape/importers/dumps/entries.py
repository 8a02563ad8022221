"""Turns a dump's bytes into arrays. It runs in the child that `child.py` starts.

A pickle of a few bytes can ask for any amount of memory or time, and only a process of its own can
be held to limits. So this module imports only the standard library.
"""

import contextlib
import gc
import io
import itertools
import json
import marshal
import math
import operator
import pickle
import re
import signal
import sys
from array import array
from collections.abc import Callable
from typing import Any, NoReturn, TypedDict

STATES = ("scheduled", "started", "failed", "completed", "retired")
SCHEDULED, STARTED, FAILED, COMPLETED, RETIRED = range(len(STATES))
CALL_FIELDS = ("kind", "seq", "bytes", "start_ns", "state")
UNKNOWN = -1
DEFAULT_TIMEOUT_NS = 600 * 10**9  # NCCL's
TIMED_OUT_SHARE = 0.9  # of a timeout; calls that were queued later fail with the first
LENGTH_BYTES = 8  # before each message between parent and child

_MAX_FRAMES, _MAX_TEXT, _MAX_RANKS = 300, 1000, 1 << 20
_MAX_NUMBER = 1 << 62  # so that the sum of two fits a column
# The first that occurs in a name decides: NCCL's barrier is `all_reduce_barrier`.
_OPERATIONS = (
    *("barrier", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"),
    *("send", "recv", "gather", "scatter", "reduce"),
)
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,7})$")
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
}

Entry = dict[str, Any]
Kind = tuple[int, str, str, int | None, str | None]  # pg_id, name, backend, peer's place, dtype


class Group(TypedDict):
    name: str | None  # None where the dump has only its own number for it
    description: str | None
    pg_id: int | None
    ranks: bytes  # 32-bit integers; none if the dump does not list them
    entered: int | None  # the number of its last collective among the entries
    status: tuple[int, int] | None  # the last enqueued and completed numbers, of any call
    has_pairs: bool  # sends or receives, whose numbers get into `status`
    is_miscounted: bool  # before PyTorch 2.6 those may advance the collectives' numbers too
    is_replaced: bool  # a later group has its name, as after `destroy_process_group`


class Dump(TypedDict):
    calls: bytes  # 64-bit integers, shape (calls, CALL_FIELDS)
    kinds: list[Kind]
    groups: list[Group]
    stacks: list[tuple[int, list[str]]]  # a call's start, and its frames, outermost first
    highest_rank: int  # in any list of members
    is_whole: bool  # it has every call since the process began
    timeout_ns: int  # of its last call; 0 if it is not stated


class Refused(Exception):
    """Its message follows the file's name."""


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = f"{module}.{name}"[:80]
        raise Refused(
            f"is a pickle that asks to run {wanted!a}, which no dump does. "
            "Nothing was run. Give the file as PyTorch wrote it"
        )


def _text(value: object) -> str:
    return str(value)[:_MAX_TEXT].encode(errors="replace").decode()


def _count(value: Any, least: int = 0, below: int = _MAX_NUMBER) -> int:
    if not least <= (number := int(value)) < below:
        raise ValueError(f"{number} is out of range")
    return number


def _members(ranks: list[int]) -> bytes:
    for rank in (min(ranks, default=0), max(ranks, default=0)):
        _count(rank, below=_MAX_RANKS)
    return array("i", ranks).tobytes()


def _load(content: bytes) -> Any:
    if not content.startswith(b"\x80"):
        return json.loads(content)
    loaded = PlainUnpickler(io.BufferedReader(io.BytesIO(content))).load()
    # `_dump_nccl_trace()` gives a pickle's bytes, which people pickle again.
    return _load(loaded) if isinstance(loaded, bytes) else loaded


def read_dump(content: bytes) -> Dump:
    loaded = _load(content)
    top: dict[str, Any] = {"entries": loaded} if isinstance(loaded, list) else loaded
    entries, config = top.get("entries") or [], top.get("pg_config") or {}
    statuses = {
        int(pg_id): (
            _count(own["last_enqueued_collective"], UNKNOWN),
            _count(own["last_completed_collective"], UNKNOWN),
        )
        for pg_id, own in (top.get("pg_status") or {}).items()
    }
    if "entries" not in top and any(last > done for last, done in statuses.values()):
        raise Refused("was written without its calls. Dump again, with includeCollectives=True")
    if entries and "time_created_ns" not in entries[0]:
        for entry in entries:
            entry["time_created_ns"] = entry["time_created_us"] * 1000
    calls = _Calls(entries, statuses)
    for field in ("seq", "start_ns"):
        column = calls.rows[CALL_FIELDS.index(field) :: len(CALL_FIELDS)] or array("q", [0])
        for bound in (min(column), max(column)):
            _count(bound)
    listed = _listed_groups(config)
    groups = _groups(listed, calls, statuses)
    is_whole = entries[-1].get("record_id") == len(entries) - 1 if entries else bool(config)
    return Dump(
        calls=calls.rows.tobytes(),
        kinds=calls.kinds,
        groups=groups,
        stacks=calls.stacks(),
        highest_rank=max((max(array("i", own["ranks"]), default=-1) for own in listed), default=-1),
        is_whole=is_whole and bool(entries or not statuses),
        timeout_ns=_timeout_ns(entries[-1]) if entries else 0,
    )


def _timeout_ns(entry: Entry) -> int:
    return min(max(int(entry.get("timeout_ms") or 0), 0), 10**11) * 10**6


def _operation(profiling_name: str) -> str:
    plain = profiling_name.partition(":")[2].lower().replace("_", "")
    return next((name for name in _OPERATIONS if name.replace("_", "") in plain), "other")


def _state(entry: Entry, last_start_ns: int) -> int:
    state = entry["state"]
    if state == "completed":
        # A kernel also ends when a timeout aborts its communicator, and no call follows that.
        end_ns = entry.get("time_discovered_completed_ns") or 0
        if end_ns < last_start_ns:
            return COMPLETED
        timeout_ns = _timeout_ns(entry) or DEFAULT_TIMEOUT_NS
        is_aborted = end_ns - entry["time_created_ns"] > TIMED_OUT_SHARE * timeout_ns
        return FAILED if is_aborted else COMPLETED
    if entry.get("retired"):
        # gloo says no more of a call that ended, in success or in error.
        return FAILED if entry.get("profiling_name", "").startswith("nccl") else RETIRED
    return STARTED if state == "started" else SCHEDULED


def _closes_batch(entry: Entry) -> bool:
    return not entry.get("input_sizes") and entry.get("profiling_name", "").endswith("coalesced")


class _Calls:
    """A row for each collective, send and receive.

    The entries of a batch share their numbers, and only the one that closes it has a state.
    """

    def __init__(self, entries: list[Entry], statuses: dict[int, tuple[int, int]]) -> None:
        self.rows = array("q")
        self.kinds: list[Kind] = []
        self.last_entries: dict[int, Entry] = {}  # by `pg_id`
        self.miscounted: set[int] = set()
        self._known: dict[tuple[Any, ...], tuple[int, bool, str, int]] = {}
        self._first_unfinished: dict[int, tuple[int, Entry]] = {}  # by kind
        self._entries, self._statuses = entries, statuses
        self._has_only_active = not any(entry["state"] == "completed" for entry in entries)
        is_old = bool(entries) and "collective_seq_id" not in entries[0]
        numbers = ("seq_id", "seq_id") if is_old else ("collective_seq_id", "p2p_seq_id")
        key_of: Callable[[Entry], tuple[int, int, int]] = operator.itemgetter("pg_id", *numbers)
        for (pg_id, seq, pair_seq), alike in itertools.groupby(entries, key_of):
            batch = list(alike)
            self.last_entries[pg_id] = batch[-1]
            self._add(batch, seq, pair_seq)

    def _add(self, batch: list[Entry], seq: int, pair_seq: int) -> None:
        first, last = batch[0], batch[-1]
        start_ns, state = (
            first["time_created_ns"],
            _state(last, self._entries[-1]["time_created_ns"]),
        )
        if _closes_batch(last):
            if last is self._entries[0]:  # its members were overwritten
                return
            members, is_merged = batch[:-1] or batch, True
        else:
            members, is_merged = batch, len(batch) > 1
            if state == SCHEDULED and self._lost_its_end(batch, pair_seq):
                state = COMPLETED
        for entry in members:
            kind, is_pair, sizes, bits = self._kind_of(entry)
            size = sum(map(math.prod, entry.get(sizes) or ())) * bits // 8
            if not bits or (is_merged and not is_pair):
                size = UNKNOWN
            if is_pair and not (pair_seq and last.get("is_p2p")):
                self.miscounted.add(entry["pg_id"])
            self.rows.extend((kind, pair_seq or seq if is_pair else seq, size, start_ns, state))
            if state < COMPLETED:
                self._first_unfinished.setdefault(kind, (start_ns, entry))
            if not is_pair:
                break

    def _lost_its_end(self, batch: list[Entry], pair_seq: int) -> bool:
        """A dump of only the active calls keeps the members of batches that have completed."""
        last = batch[-1]
        done = self._statuses.get(last["pg_id"], (UNKNOWN, UNKNOWN))[1]
        if len(batch) > 1:
            return last is not self._entries[-1] or done >= pair_seq > 0
        # `op_id` also counts the members of batches.
        has_batches = last.get("op_id", 0) > last.get("collective_seq_id", 0) + pair_seq
        return (
            self._has_only_active and bool(last.get("is_p2p")) and has_batches and done >= pair_seq
        )

    def _kind_of(self, entry: Entry) -> tuple[int, bool, str, int]:
        """Its place in `kinds`; whether it is a pair's; the key of its share; an element's bits."""
        dtypes = entry.get("input_dtypes") or entry.get("output_dtypes")
        key = entry["pg_id"], entry.get("profiling_name", ""), dtypes[0] if dtypes else None
        if not (known := self._known.get(key)):
            pg_id, called, dtype = _count(key[0]), _text(key[1]), _text(key[2] or "").lower()
            name, peer, dtype = _operation(called), _PEER.search(called), _DTYPES.get(dtype, dtype)
            bits = re.search(r"\d{1,3}", "8" if dtype == "bool" else dtype)
            self.kinds.append(
                (
                    pg_id,
                    name,
                    called.partition(":")[0],
                    int(peer[1]) if peer else None,
                    dtype or None,
                )
            )
            known = self._known[key] = (
                len(self.kinds) - 1,
                name in ("send", "recv"),
                "output_sizes" if name.endswith("scatter") else "input_sizes",
                int(bits[0]) if bits else 0,
            )
        return known

    def stacks(self) -> list[tuple[int, list[str]]]:
        """Those of the last call, and of the first unfinished one of each kind."""
        entries = dict(self._first_unfinished.values())
        if self.rows:
            last_call = dict(zip(CALL_FIELDS, self.rows[-len(CALL_FIELDS) :], strict=True))
            entries[last_call["start_ns"]] = self._entries[-1]
        stacks = [(start_ns, _frames(entry)) for start_ns, entry in entries.items()]
        return [(start_ns, frames) for start_ns, frames in stacks if frames]


def _frames(entry: Entry) -> list[str]:
    """Python's, outermost first. With TORCH_NCCL_TRACE_CPP_STACK, those of C++ lie between them."""
    own = [
        _text(f"{frame['name']} ({frame['filename']}:{frame['line']})")
        for frame in (entry.get("frames") or [])[:_MAX_FRAMES]
        if not re.search(r"^(\?\?)?$|\.(c|cc|cpp|cu|h|hpp|so[.\d]*|S)$", frame["filename"])
    ]
    return own[::-1]


def _new_group(name: str | None, description: str | None, pg_id: int | None, ranks: bytes) -> Group:
    return Group(
        name=name,
        description=description,
        pg_id=pg_id,
        ranks=ranks,
        entered=None,
        status=None,
        has_pairs=False,
        is_miscounted=False,
        is_replaced=False,
    )


def _listed_groups(config: dict[Any, Any]) -> list[Group]:
    groups: list[Group] = []
    for key, own in config.items():
        if isinstance(own, list):  # PyTorch 2.3 lists members by `pg_id`
            groups.append(_new_group(None, None, int(key), _members(own)))
        else:
            ranks = json.loads(own["ranks"]) if isinstance(own["ranks"], str) else own["ranks"]
            members = _members(ranks)
            groups.append(_new_group(_text(key), _text(own.get("desc", "")), None, members))
    return groups


def _groups(
    listed: list[Group], calls: _Calls, statuses: dict[int, tuple[int, int]]
) -> list[Group]:
    groups = [group for group in listed if group["name"] != ""]  # gloo's one item has no name
    by_id = {group["pg_id"]: group for group in groups}
    by_name = {group["name"]: group for group in groups}
    paired = {kind[0] for kind in calls.kinds if kind[1] in ("send", "recv")}
    for pg_id, entry in sorted(calls.last_entries.items(), reverse=True):
        name, description = map(_text, entry.get("process_group") or ("", ""))
        group = by_name.get(name) if name else by_id.get(pg_id)
        is_replaced = group is not None and group["pg_id"] not in (None, pg_id)
        if group is None or is_replaced:
            group = _new_group(name or None, description or None, pg_id, b"")
            groups.append(group)
            by_name.setdefault(name, group)
        group["pg_id"], group["is_replaced"] = int(pg_id), is_replaced
        group["entered"] = _count(entry.get("collective_seq_id", entry.get("seq_id")))
        group["has_pairs"] = pg_id in paired or bool(entry.get("p2p_seq_id"))
        group["is_miscounted"] = pg_id in calls.miscounted
    _number_in_order(groups, sorted(statuses))
    for group in groups:
        group["status"] = statuses.get(UNKNOWN if group["pg_id"] is None else group["pg_id"])
    return groups


def _number_in_order(groups: list[Group], pg_ids: list[int]) -> None:
    """Only entries tie a name to a `pg_id`, but both count up as groups are made."""
    if len(groups) == len(pg_ids) and all(
        re.fullmatch(r"\d{1,9}", g["name"] or "") for g in groups
    ):
        pairs = list(zip(sorted(groups, key=lambda g: int(g["name"] or 0)), pg_ids, strict=True))
        if all(group["pg_id"] in (None, pg_id) for group, pg_id in pairs):
            for group, pg_id in pairs:
                group["pg_id"] = pg_id


def _answer(read: Callable[[bytes], Any], what: str, content: bytes, memory_bytes: int) -> bytes:
    """What `read` gives, or why it gives nothing."""
    try:
        return marshal.dumps(dict(read(content)))
    except Refused as error:
        reason = str(error)
    except MemoryError:
        reason = f"needs more than the limit of {memory_bytes >> 20} MiB of memory, so it is "
        reason += "damaged or far too long. Copy it again, or dump fewer entries"
    except Exception as error:  # a damaged pickle may raise anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:100]
        reason = f"is a {what} that is cut off or damaged ({cause}). Copy it again"
    return marshal.dumps(reason)


def serve(read: Callable[[bytes], Any], what: str, memory_bytes: int, cpu_s: int) -> None:
    """Answers the parent. `what` is a message's name for a file."""
    gc.disable()  # it would walk each dump's objects many times
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError, OSError):  # the user's is lower, or macOS refuses
            resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(LENGTH_BYTES):
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, cpu_s)  # its signal ends the process
        answer = _answer(read, what, requests.read(int.from_bytes(header)), memory_bytes)
        answers.writelines((len(answer).to_bytes(LENGTH_BYTES), answer))
        answers.flush()
        gc.collect()


if __name__ == "__main__":
    serve(read_dump, "flight-recorder dump", *map(int, sys.argv[1:]))
