-- The numbered calls since each rank's last gap in recording. A channel is a group, or one
-- direction between two of its ranks: `sender` and `receiver` are -2 for a group, -1 if unknown.
with own as (
    select process_id, if(count(*) > 1, max(coverage.start_ns), 0) as since_ns,
        max(coverage.start_ns) <= min(processes.start_ns) + 1000 as is_whole
    from coverage join processes using (process_id)
    where role = 'main' and processes.attempt = $attempt and processes.rank is not null
    group by all
)
select rank, name, group_name, seq, bytes, backend, start_ns, gpu_start_ns,
    case name when 'send' then rank when 'recv' then coalesce(peer, -1) else -2 end as sender,
    case name when 'recv' then rank when 'send' then coalesce(peer, -1) else -2 end as receiver,
    timing <> 'enqueue' as is_timed,
    if(timing <> 'enqueue', end_ns, null) as end_ns
from collectives join own using (process_id)
where seq is not null and group_name is not null and start_ns >= since_ns
    -- NCCL's own calls are numbered as they are read, so a gap shifts them.
    and (not starts_with(group_name, 'nccl') or (select bool_and(is_whole) from own))
