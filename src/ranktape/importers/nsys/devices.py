"""Which GPU each process's device numbers mean, and the GPUs' sampled metrics."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.capture.facts import whole_number
from ranktape.importers.nsys.codes import ID_BITS
from ranktape.importers.nsys.database import SLICE_ROWS, Slice
from ranktape.importers.nsys.export import Export
from ranktape.store.schema import DEVICES, METRICS

Gpu = dict[str, Any]
Owners = dict[int, tuple[int, int]]  # by nsys's number for a GPU: a process, and its own number

_GPU_OF_TYPE = 0xFF  # the low bits of a metric's type
_UNIT = re.compile(r"(.*?)\s*\[(.*)\]")
# Earlier versions of nsys give no units. Later ones call these percentages.
_PERCENTAGE = re.compile(r"Active|Issue|Throughput|Bandwidth|In Flight|^NVLink [RT]X Re", re.I)
_MAX_METRICS = 60
_USED = """
    select distinct process_id, device from (
        select process_id, device from kernels
        union all select process_id, device from memops
        union all select process_id, device from gpu_ranges where kind = 'graph'
    ) where device is not null
"""


def convert_devices(export: Export) -> None:
    database, sink = export.database, export.sink
    gpus = sorted(_gpus(export), key=lambda gpu: gpu["id"])
    visible = {
        (row.get("globalPid") or row.get("pid"), row.get("cudaId")): row.get("gpuId")
        for row in database.rows("select * from TARGET_INFO_CUDA_DEVICE")
    }
    keys = {process.process_id: key for key, process in sink.processes.items()}
    rows = []
    owners: Owners = {}
    for process_id, device in sorted(
        sink.sql.execute(_USED).fetchall(), key=lambda use: (keys[use[0]], use[1])
    ):
        key = keys[process_id]
        stated = visible.get(
            (key << ID_BITS, device), visible.get((sink.processes[key].pid, device))
        )
        gpu = _find(gpus, stated, device)
        owners.setdefault(gpu.get("id", device), (process_id, device))
        rows.append({"process_id": process_id, "device": device, **_described(gpu)})
    sink.write(DEVICES, rows)
    _metrics(export, owners)


def _gpus(export: Export) -> list[Gpu]:
    """Up to 2020 the details were in a table of their own, and a GPU's number had another name."""
    details = {
        row.get("deviceId"): row
        for row in export.database.rows("select * from TARGET_INFO_CUDA_GPU")
    }
    gpus = [
        {"id": row.get("deviceId"), **details.get(row.get("deviceId"), {}), **row}
        for row in export.database.rows("select * from TARGET_INFO_GPU")
    ]
    return [gpu for gpu in gpus if isinstance(gpu["id"], int)]


def _find(gpus: list[Gpu], stated: int | None, device: int) -> Gpu:
    """Windows also lists other makers' adapters, as CUDA device 0 and with no UUID."""
    matches = [gpu for gpu in gpus if gpu["id"] == stated]
    matches += [gpu for gpu in gpus if gpu.get("cuDevice") == device and _uuid(gpu)]
    matches += [gpu for gpu in gpus if gpu["id"] == device]
    return matches[0] if matches else {}


def _uuid(gpu: Gpu) -> str | None:
    uuid = str(gpu.get("uuid") or "")
    return uuid if uuid.strip("0-") else None


def _described(gpu: Gpu) -> dict[str, Any]:
    major, minor = gpu.get("computeMajor"), gpu.get("computeMinor")
    return {
        "uuid": _uuid(gpu),
        "name": gpu.get("name") and str(gpu["name"]),
        "memory_bytes": whole_number(gpu.get("totalMemory"), 1 << 63),
        "sm_count": whole_number(gpu.get("smCount"), 1 << 31),
        "compute_capability": None if major is None else f"{major}.{minor or 0}",
        "bus": gpu.get("busLocation") and str(gpu["busLocation"]),
    }


def _name_and_unit(label: str) -> tuple[str, str | None]:
    name, unit = match.groups() if (match := _UNIT.fullmatch(label)) else (label, None)
    if name.endswith("Clock Frequency"):
        return name, "Hz"  # also where the label says MHz
    return name, unit or ("%" if _PERCENTAGE.search(name) else None)


def _metrics(export: Export, owners: Owners) -> None:
    database, sink = export.database, export.sink

    def write(rows: Slice, labels: pa.DictionaryArray) -> None:
        gpus = pc.bit_wise_and(rows["typeId"].fill_null(0), _GPU_OF_TYPE).dictionary_encode()
        fallback = next(iter(owners.values()), None)
        places = [
            owners.get(gpu) or (fallback[0] if fallback else sink.process(0, 0).process_id, gpu)
            for gpu in gpus.dictionary.to_pylist()
        ]
        split = list(map(_name_and_unit, labels.dictionary.to_pylist()))
        times = export.times(rows["timestamp"])
        columns = {
            "process_id": pa.array([place[0] for place in places]).take(gpus.indices),
            "device": pa.array([place[1] for place in places]).take(gpus.indices),
            "name": pa.DictionaryArray.from_arrays(labels.indices, [label[0] for label in split]),
            "unit": pa.array([label[1] for label in split], pa.string())
            .dictionary_encode()
            .take(labels.indices),
            "start_ns": times,
            "end_ns": times,
            "value": rows["value"],
        }
        sink.write(METRICS, columns)

    names = {
        (row.get("typeId"), row.get("metricId")): str(row.get("metricName"))
        for row in database.rows("select * from TARGET_INFO_GPU_METRICS")
    }

    def write_numbered(rows: Slice) -> None:
        types = rows["typeId"].fill_null(0).dictionary_encode()
        known = types.dictionary.to_pylist()
        numbers = pc.multiply(rows["metricId"].fill_null(0), len(known))
        pairs = pc.add(numbers, types.indices).dictionary_encode()
        found = [divmod(pair, len(known)) for pair in pairs.dictionary.to_pylist()]
        labels = [names.get((known[type_], metric), f"metric {metric}") for metric, type_ in found]
        write(rows, pa.DictionaryArray.from_arrays(pairs.indices, labels))

    if database.has("GPU_METRICS", "value"):
        value = {"value": "cast(value as real)"}
        database.convert("GPU_METRICS", write_numbered, "timestamp typeId metricId", computed=value)
    elif database.has("GENERIC_EVENTS", "timestamp", "typeId", "data"):
        # Exports of 2021 to 2023 have each sample as a JSON object.
        database.convert(
            "GENERIC_EVENTS",
            lambda rows: write(rows, rows["label"].dictionary_encode()),
            "timestamp typeId",
            texts={"label": "metric.key"},
            computed={"value": "cast(metric.value as real)"},
            clauses=""", json_each(iif(json_valid(data), data, '{}')) as metric
                where (data like '%"SM Active%' or data like '%"SMs Active%')""",
            slice_rows=SLICE_ROWS // _MAX_METRICS,
        )
