-- Cuts each GPU's span into equal chunks, and joins neighbours that are under the threshold.
-- Work that overlaps adds up.
with recursive $sources,
sized as (
    select *, (end_ns - start_ns + $chunks - 1) // $chunks as size
    from device_spans
    where end_ns > start_ns
),
chunks as (
    select process_id, device, chunk, start_ns + chunk * size as low,
        least(low + size, end_ns) as high
    from sized, range($chunks) as numbers(chunk)
    where low < high
),
pieces as (
    select process_id, device, busy.start_ns, busy.end_ns,
        unnest(generate_series(
            (busy.start_ns - sized.start_ns) // size, (busy.end_ns - sized.start_ns) // size
        )) as chunk
    from busy join sized using (process_id, device)
),
quiet as (
    select process_id, device, low, high,
        sum(if(start_ns is null, 0, least(end_ns, high) - greatest(start_ns, low))) as used,
        chunk - row_number() over (partition by process_id, device order by chunk) as run
    from chunks left join pieces using (process_id, device, chunk)
    group by process_id, device, chunk, low, high
    having 100 * used < $threshold * (high - low)::hugeint
),
runs as (
    select process_id, device, min(low) as low, max(high) - min(low) as duration,
        round(100 * sum(used) / duration, 1) as share
    from quiet
    group by process_id, device, run
)
select
    part as "Rank",
    row_number() over (partition by part order by share, duration, low) as "Row#",
    share as "In-Use (%)",
    duration as "Duration (ns)",
    low as "Start (ns)",
    pid as "PID",
    device as "Device ID",
    context as "Context ID"
from runs join device_spans using (process_id, device)
qualify "Row#" <= $rows
order by 1, 2
