-- How many samples had each stack, for each thread's name. Native stacks are sampled at another rate.
select b = 1 as is_native, coalesce(threads.name, 'thread') as thread, stack, count(*) as samples,
    sum(count(*)) over (partition by b)::bigint as all_samples
from (
    select process_id, 8 as track, coalesce(tid, 0) as a, (kind = 'cpu')::bigint as b, stack
    from samples
    where outside_window is null and kind in ('cpu', 'python') and start_ns between $first and $last
)
left join (select process_id, tid as a, max(name) as name from threads group by all) as threads using (process_id, a)
where $condition
group by b, 2, stack
qualify row_number() over (partition by b order by count(*) desc, stack) <= $most
