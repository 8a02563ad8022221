select op_id as "Op ID", name as "Op Name", pass as "Direction", type as "Op Type",
    sum(calls)::bigint as "No. Calls", is_eligible as "TC Eligible", uses_tc as "Using TC", $times,
    dtype as "Data Type", null::varchar as "Stack Trace"
from dlprof_nodes
group by node_id, op_id, name, pass, type, is_eligible, uses_tc, dtype
order by "Total GPU Time (ns)" desc, "Total CPU Time (ns)" desc, node_id
