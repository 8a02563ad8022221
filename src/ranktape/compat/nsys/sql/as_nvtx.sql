-- The ranges that count as NVTX, in reports and in exports. What PyTorch's agent or profiler saw
-- is a domain of its own, and `record_function` is like NVTX's default domain.
select * replace (
    case
        when kind = 'nvtx' or domain in ('TensorFlow', 'XLA') then domain
        when kind <> 'annotation' then 'PyTorch'
    end as domain,
    -- The recorder allows for a `record_function` that ends on another thread, as few do.
    if(kind = 'annotation' and style = 'startend' and end_tid is null, 'pushpop', style) as style
)
from ranges
where kind in (
    'nvtx', 'annotation', 'op', 'module', 'data', 'backward', 'optimizer', 'gc', 'checkpoint',
    'collective', 'backend', 'step', 'evaluation', 'restore', 'request', 'prefill', 'decode', 'compile'
)
    and not (kind = 'collective' and coalesce(domain, '') like 'mpi:%')
    and not (kind = 'backend' and starts_with(name, 'MPI_'))
