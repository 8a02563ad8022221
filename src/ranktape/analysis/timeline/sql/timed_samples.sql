-- A sample lasts until its thread's next, unless that is late. Rare ones do so only if it is alike.
with spaced as (
    select process_id, coalesce(tid, 0) as a, (kind = 'cpu')::bigint as b, stack[:$deepest] as stack, start_ns,
        lead(start_ns) over thread - start_ns as gap_ns, lead(hash(stack)) over thread = hash(stack) as goes_on
    from samples
    where outside_window is null and $condition
    window thread as (partition by process_id, tid, kind = 'cpu' order by start_ns)
),
timed as (
    select *, coalesce(median(gap_ns) over (partition by process_id, b), 1e6)::bigint as usual_ns from spaced
)
select process_id, 8 as track, a, b, 'frame' as category, stack, start_ns,
    start_ns + least(if(gap_ns < 3 * usual_ns, gap_ns, usual_ns), if(goes_on, null, 50_000_000)) as end_ns
from timed
