-- For each process: its most telling kind of work (see `Activity`), last time and first GPU.
select process_id, max(activity), max(greatest(start_ns, end_ns)), min(device)
from (
    select process_id, start_ns, end_ns, null as device,
        case when kind = 'cuda_api' then 3 when kind in ('osrt', 'overhead') then 1 else 2 end
            as activity
    from ranges
    union all select process_id, start_ns, end_ns, device, 4 from kernels
    union all select process_id, start_ns, end_ns, device, 4 from gpu_ranges where kind = 'graph'
    union all select process_id, start_ns, end_ns, null, 3 from memops
    union all select process_id, start_ns, end_ns, null, 0 from samples
)
group by process_id
