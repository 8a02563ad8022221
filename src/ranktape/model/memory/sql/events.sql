-- The newest events of one process on one device, with a number for each holder. A stretch is a run
-- of events with none missing.
with oldest as (
    select min(seq) as seq
    from (select seq from tensors where process_id = $process order by seq desc limit $most)
),

newest as (
    select * from tensors
    where process_id = $process and seq >= (from oldest) and bytes between 0 and $largest
),

stretches as (select *, seq - dense_rank() over (order by seq) as stretch from newest)

select
    stretch,
    coalesce(list_position($actions, name), 0) - 1 as action,
    start_ns,
    bytes,
    coalesce(address, 0) as address,
    hash(holder, module, line) as key
from stretches
where device is not distinct from $device
order by seq
