-- The earliest time that is written, since Perfetto takes none below 0.
select coalesce(min(start_ns), 0)
from (
    select start_ns from processes union all select start_ns from ranges
    union all select start_ns from kernels union all select start_ns from memops
    union all select start_ns from gpu_ranges union all select start_ns from step_bounds
    union all select start_ns from metrics union all select start_ns from context_switches
)
