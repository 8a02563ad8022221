-- The last stack of the thread that runs the steps, or else of the main one: inside windows, and
-- outside them. It has been the same since `since_ns`.
with loops as (select process_id, mode(tid) as loop_tid from step_bounds group by all),
own as not materialized (
    select process_id, outside_window is not null as is_outside, start_ns, stack
    from ($samples) left join loops using (process_id)
    where tid = coalesce(loop_tid, pid)
),
lasts as (
    select process_id, is_outside, max(start_ns) as taken_ns, arg_max(stack, start_ns) as frames,
        min(start_ns) as first_ns
    from own group by all
),
moves as (
    select process_id, lasts.is_outside, max(start_ns) as moved_ns
    from own join lasts using (process_id)
    where start_ns < taken_ns and stack <> frames
    group by all
)
select process_id, is_outside, taken_ns, frames, coalesce(moved_ns, first_ns) as since_ns
from lasts left join moves using (process_id, is_outside)
