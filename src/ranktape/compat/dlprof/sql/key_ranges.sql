-- The ranges that are called $key: as they are, less a number, or as a framework writes it.
select process_id, coalesce(tid, 0) as tid, start_ns, end_ns
from ranges
where contains(name, $key) and end_ns is not null and kind <> 'backend' and $condition and (
    bare_name(name) in ($key, 'aten::' || $key) or name = $key or ends_with(name, ': ' || $key)
    or starts_with(name, '{"op":') and contains(split_part(name, ',"args"', 1), '"name":"' || $key || '"')
)
order by process_id, end_ns
