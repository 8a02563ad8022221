-- The GPU work of a slice. Names are long, so they travel as hashes.
select process_id, (hash(kind, name) >> 1)::bigint as name_key, device, stream, correlation_id, start_ns,
    end_ns, try_cast(columns('^(grid|block)_') as integer)
from ($work)
where $condition
