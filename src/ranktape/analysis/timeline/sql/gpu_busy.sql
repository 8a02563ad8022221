-- For each GPU, the time within a stretch in which anything ran, and in which more than communication did.
with work as (
    select process_id, a, category = 'communication' as communicates, greatest(start_ns, $first) as from_ns,
        least(coalesce(end_ns, last_ns), $last) as to_ns
    from ($events) join last_signs using (process_id)
    where track = 5 and start_ns <= $last and coalesce(end_ns, last_ns) >= $first
),
reached as (
    select *, max(to_ns) over earlier as any_ns, max(if(communicates, null, to_ns)) over earlier as other_ns
    from work
    window earlier as (partition by process_id, a order by from_ns rows between unbounded preceding and 1 preceding)
)
select process_id, a as device, sum(greatest(to_ns - greatest(from_ns, any_ns), 0))::bigint as busy_ns,
    sum(if(communicates, 0, greatest(to_ns - greatest(from_ns, other_ns), 0)))::bigint as working_ns
from reached
group by all
