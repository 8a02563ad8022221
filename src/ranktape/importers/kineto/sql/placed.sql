-- Each event with its process, thread and times. `hosts` lists the processes, and a GPU's event
-- belongs to the one that launched it.
create view placed as
with launches as (
    select correlation, arg_min(process_id, (not is_main, host_pid)) as process_id,
        min(ts + coalesce(duration, 0)) as end_ts
    from staged join hosts on pid = host_pid
    where kind = 'cuda_api' and $needs_launches
    group by correlation
),
joined as (
    select staged.*, ts <= $latest_impossible as is_doubtful, launches.end_ts,
        coalesce(case when on_gpu then launches.process_id else hosts.process_id end, $main)
            as process_id
    from staged
    left join hosts on pid = host_pid
    left join launches on on_gpu and staged.correlation = launches.correlation
)
select * replace (
        coalesce(try_cast(tid as bigint), (md5_number_lower(tid) >> 41)::bigint, 0) as tid,
        coalesce(device, try_cast(pid as integer), 0) as device,
        coalesce(stream, try_cast(regexp_extract(tid, '\d+') as bigint)) as stream
    ),
    tid as thread,
    $base + case when is_doubtful then greatest(end_ts, $first) else ts end as start_ns,
    -- With no start, a duration may in truth be the end.
    start_ns + case
        when kind = 'mark' or is_doubtful and duration >= $first then 0
        else duration
    end as end_ns
from joined
where ts is not null
