-- The last stack of the thread that runs the steps, or else of the main one.
with loops as (select process_id, mode(tid) as loop_tid from step_bounds group by all)
select process_id, max(start_ns), arg_max(stack, start_ns)
from samples left join loops using (process_id)
where kind = 'python' and outside_window is null and attempt = $attempt and tid = coalesce(loop_tid, pid)
group by all
