-- The phases of the hosts, a depth for each. One that never ended counts too.
with ranges as (
    select * replace (coalesce(end_ns, $never) as end_ns) from ($source)
)
select process_id, 1 as track, 0 as a, 0 as b, $categories[phase + 1] as category, $labels[phase + 1] as name,
    start_ns, nullif(end_ns, $never) as end_ns, $depths[phase + 1] as depth
from ($phase_ranges)
