-- The calls of the operator with that id, name or type; the forward ones, if it has any.
select process_id, tid, start_ns, end_ns
from trial_op_calls
join (
    select node_id from trial_op_nodes
    where $key in (op_id, name, type) and direction is not null
    qualify direction = max(direction) over ()
) using (node_id)
where end_ns is not null
order by process_id, end_ns
