-- Outermost first. Those that an earlier window cut off have long ended.
-- So has an optimizer's step that raised, once the loop has gone on: PyTorch has no hook for that end.
with latest as (
    select process_id, if(count(*) > 1, max(start_ns), 0) as since_ns from coverage group by all
),
went_on as (
    select process_id, tid, max(start_ns) as went_on_ns from ranges
    where kind = 'data' or kind = 'optimizer' and end_ns is not null
    group by all
)
select process_id, list((kind, name, category_name) order by start_ns, range_id)
from ranges join latest using (process_id) left join went_on using (process_id, tid)
where end_ns is null and attempt = $attempt and end_reason <> 'lost' and start_ns >= since_ns
    and kind <> 'backend' and not (kind = 'optimizer' and start_ns < coalesce(went_on_ns, 0))
group by all
