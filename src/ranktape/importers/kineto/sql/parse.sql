-- The fields that we use of a block of events.
select number, unnest(json_transform(piece, '{
    "ph": "varchar", "cat": "varchar", "name": "varchar", "pid": "varchar", "tid": "varchar",
    "ts": "double", "dur": "double", "args": {
        "correlation": "bigint", "device": "integer", "context": "bigint", "stream": "bigint",
        "bytes": "bigint", "grid": ["bigint"], "block": ["bigint"], "shared memory": "bigint",
        "registers per thread": "bigint", "graph node id": "bigint", "External id": "bigint",
        "Python id": "bigint", "Sequence number": "bigint", "Fwd thread id": "integer",
        "Input Dims": "json", "Input type": "json", "Collective name": "varchar"
    }
}'), recursive := true)
from pieces
