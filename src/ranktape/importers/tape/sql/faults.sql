-- For each process: the GPU work that never ended, and the launches that CUDA refused.
select process_id, code, arg_min(name, start_ns), count(*)
from (
    select process_id, 'gpu_work_unfinished' as code, name, start_ns
    from (from kernels union all by name from memops union all by name from gpu_ranges)
    where end_ns is null and start_ns is not null
    union all
    select process_id, 'launches_failed', coalesce(kernel, name), start_ns
    from ranges where kind = 'cuda_api' and category_name is not null and result <> 0
)
group by all
