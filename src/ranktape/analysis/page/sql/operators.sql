-- The page's operators, in the order of their numbers, by which kernels refer to them.
select
    if(is_rest, '/', left(min(path), 300)) as path,
    if(is_rest, '(all shorter operators)', min(substr(name, length(path) + 1))) as name,
    not is_rest and min(type) = 'unlinked' as is_unlinked,
    sum(calls)::bigint as calls,
    coalesce(sum(ns), 0) as ns,
    coalesce(sum(ns) filter (direction = 'backward'), 0) as backward_ns,
    coalesce(sum(cpu_ns), 0) as cpu_ns,
    coalesce(sum(flops), 0) as flops,
    coalesce(sum(counted_ns), 0) as counted_ns,
    coalesce(sum(tensor_ns), 0) as tensor_ns
from ($nodes)
left join (
    select node_id, sum(end_ns - start_ns)::double as tensor_ns
    from ${prefix}op_kernels
    where tensor_cores and $chosen
    group by all
) using (node_id)
group by operator, is_rest
order by operator
