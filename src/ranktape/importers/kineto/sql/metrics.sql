-- The allocator's events, and counters. Older traces give only the size of each allocation.
with readings as (
    select *, unnest(json_keys(payload)) as key, unnest(json_extract_string(payload, '$.*')) as reading
    from placed
)
select
    process_id,
    case
        when kind = 'counter' then concat_ws(' ', name, nullif(key, name))
        when key = 'Bytes' then 'Allocation'
        else key
    end as name,
    start_ns,
    start_ns as end_ns,
    try_cast(reading as double) as value,
    case when kind = 'memory' then 'bytes' end as unit,
    case when try_cast(payload ->> 'Device Id' as integer) >= 0
        then (payload ->> 'Device Id')::integer
    end as device
from readings
where value is not null
    and (kind = 'counter' or key in ('Bytes', 'Total Allocated', 'Total Reserved'))
