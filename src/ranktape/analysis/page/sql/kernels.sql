-- Each operator's kernels and copies, the longest first.
select operator, coalesce(work.name, '') as name, count(*) as calls,
    sum(end_ns - start_ns)::double as ns,
    coalesce(sum(end_ns - start_ns) filter (direction = 'backward'), 0)::double as backward_ns,
    coalesce(sum(end_ns - start_ns) filter (tensor_cores), 0)::double as tensor_ns
from ${prefix}op_kernels as work
join (select node_id, operator, direction from ($nodes)) using (node_id)
where $chosen and end_ns - start_ns is not null
group by all
order by ns desc, operator, name
limit $most
