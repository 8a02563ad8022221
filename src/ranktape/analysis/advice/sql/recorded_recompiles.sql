-- The same columns as recompiles.sql, from the agent's own ranges. A compile's later stages, such as
-- the backward pass, have the version 0.
select process_id, id.frame::bigint as frame,
    if(category_name = 'forward', id.version::bigint, 0) as version, ranges.start_ns, ranges.end_ns,
    processes.start_ns + coalesce(attach_delay_ns, 0) as opened_ns,
    coalesce(processes.end_ns, max(ranges.end_ns) over ()) as closed_ns
from (
    select *, regexp_extract(detail, '(\d{1,6})/([1-9]\d{0,5})$$', ['frame', 'version']) as id
    from ranges where kind = 'compile' and attempt = $attempt and end_ns is not null
) as ranges
join processes using (process_id)
where id.frame <> ''
order by process_id, ranges.start_ns
