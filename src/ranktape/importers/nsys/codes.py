"""The numbers and names of nsys's SQLite schema. Old exports have no tables that explain them."""

# A global id is a host's number, then 24 bits of pid, then 24 of tid.
ID_BITS = 24
ID_MASK = (1 << ID_BITS) - 1

COPY_KINDS = (
    *("Unknown", "Host-to-Device", "Device-to-Host", "Host-to-Array", "Array-to-Host"),
    *("Array-to-Array", "Array-to-Device", "Device-to-Array", "Device-to-Device", "Host-to-Host"),
    *("Peer-to-Peer", "Unified Host-to-Device", "Unified Device-to-Host"),
    "Unified Device-to-Device",
)
COPY_ABBREVIATIONS = (
    *("UNKNOWN", "HTOD", "DTOH", "HTOA", "ATOH", "ATOA", "ATOD", "DTOA", "DTOD", "HTOH", "PTOP"),
    *("UVM_HTOD", "UVM_DTOH", "UVM_DTOD"),
)
MEMORY_KINDS = (
    *("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"),
    "Unknown",
)
SYNC_KINDS = ("Unknown", "Event sync", "Stream wait sync", "Stream sync", "Context sync")
MPI_TABLES = {
    "p2p": "MPI_P2P_EVENTS",
    "collectives": "MPI_COLLECTIVES_EVENTS",
    "start-wait": "MPI_START_WAIT_EVENTS",
    "other": "MPI_OTHER_EVENTS",
}

NVTX_CATEGORY, NVTX_THREAD, NVTX_DOMAIN, NVTX_DOMAIN_END = 33, 39, 75, 76
NVTX_STYLES = {"pushpop": (59, 70), "startend": (60, 71), "mark": (34, 65)}
OSRT_CLASS = 27

# nsys takes a version off a call's name only if it is four characters long, as in `_v3020`.
API_VERSION = "_v....$"

# Our exports add this table, for what nsys's schema has no place for.
OWN_PROCESSES = "RANKTAPE_PROCESSES"
