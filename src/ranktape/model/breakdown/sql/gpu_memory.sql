-- Each GPU's memory in use, from the best source that the process has.
with levels as (
    select process_id, device, start_ns, value as bytes, if(name = 'Total Allocated', 0, 3) as source
    from metrics
    where name in ('Total Allocated', 'Memory Used') and isfinite(value) and $condition
    union all
    select process_id, device, start_ns, value, 1 from metrics
    where name = 'PyTorch Peak Allocated' and isfinite(value) and $condition
    union all
    select process_id, device, start_ns, sum(if(name = 'free', -bytes, bytes)) over (
        partition by process_id, device order by start_ns
    ), 2
    from allocations
    where memory = 'Device' and bytes is not null and $condition
)
select process_id, device, start_ns, bytes::double as bytes
from levels
where device is not null
qualify source = min(source) over (partition by process_id, device)
order by process_id, start_ns
