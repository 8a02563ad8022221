-- A value holds until the next one that is `near`. The hash is one that no version of DuckDB changes.
with shown as not materialized (
    select process_id, coalesce(device, -1) as a, name || coalesce(', pid ' || nullif(sampled_pid, pid), '') as name,
        start_ns, value, if(unit = 'bytes', 'B', unit) as unit
    from metrics
    where not starts_with(name, 'Cores: ') and isfinite(value) and $near
)
from (
    select *, 7 as track, 'metric' as category,
        coalesce(lead(start_ns) over (partition by process_id, a, name order by start_ns), start_ns) as end_ns
    from shown
)
join (select name, (md5_number(name) & 2147483647)::bigint as b from (select distinct name from shown)) using (name)
where $condition
