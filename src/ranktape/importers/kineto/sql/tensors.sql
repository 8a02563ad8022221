-- The allocator's events, and after each device's last one, its total. Older traces give no address.
with events as (
    select
        process_id, tid, start_ns, 2 * place as place,
        try_cast(payload ->> 'Bytes' as bigint) as change,
        try_cast(payload ->> 'Addr' as bigint) as address,
        try_cast(payload ->> 'Total Allocated' as bigint) as total,
        nullif(greatest(try_cast(payload ->> 'Device Id' as integer), -1), -1) as device
    from placed
    where change <> 0 and change > -1e18 and address is not null and start_ns is not null
),

every as (
    select
        process_id, tid, start_ns, place, if(change > 0, 'allocate', 'free') as name,
        abs(change) as bytes, address, device
    from events
    union all
    select process_id, tid, start_ns, place + 1, 'total', total, 0, device
    from events
    -- The CPU's total leaves out what is older than the profiler.
    where total is not null and device is not null
    qualify row_number() over (partition by process_id, device order by start_ns desc, place desc) = 1
)

select
    * exclude (place),
    row_number() over (partition by process_id order by start_ns, place) - 1 as seq
from every
