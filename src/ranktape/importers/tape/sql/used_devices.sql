select distinct process_id, device from (
    select process_id, device from kernels
    union all select process_id, device from memops
    union all select process_id, device from gpu_ranges where kind = 'graph'
    union all select process_id, device from allocations where memory <> 'Pinned'
    union all select process_id, device from metrics where phase is null
)
where device is not null
order by all
