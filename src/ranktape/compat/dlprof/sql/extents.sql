-- When each process's work began and ended, and when its windows opened.
select process_id, min(start_ns), max(greatest(start_ns, end_ns)) + 1,
    (select list(start_ns order by start_ns) from coverage where process_id = events.process_id)
from (
    select process_id, start_ns, end_ns from ranges where kind not in ('osrt', 'overhead', 'gc')
    union all
    select process_id, start_ns, end_ns from ($work)
) as events
where $condition and start_ns is not null
group by process_id
