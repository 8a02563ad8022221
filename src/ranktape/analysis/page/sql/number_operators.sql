-- Gives both directions of an operator one row of the page. Past the $most longest, all share one.
with totals as (
    select node_id, count(*) as calls, sum($time)::double as ns, sum(cpu_ns)::double as cpu_ns,
        sum(flops)::double as flops, sum($time) filter (flops is not null)::double as counted_ns
    from ${prefix}op_calls
    where $chosen
    group by all
),
named as (
    select *, coalesce(sum(ns) over (partition by path, name), 0) as both_ns
    from totals
    join ${prefix}op_nodes using (node_id)
)
select *, least(dense_rank() over (order by both_ns desc, path, name) - 1, $most) as operator,
    operator = $most as is_rest
from named
