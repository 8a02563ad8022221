-- Outermost first. Those that an earlier window cut off have long ended.
with latest as (
    select process_id, if(count(*) > 1, max(start_ns), 0) as since_ns from coverage group by all
)
select process_id, list((kind, name, category_name) order by start_ns, range_id)
from ranges join latest using (process_id)
where end_ns is null and attempt = $attempt and end_reason <> 'lost' and start_ns >= since_ns
    and kind <> 'backend'
group by all
