-- Times are cut to a stretch. A range's echo on a stream is kept apart from the range.
-- Samples do not show where one call of a function ends, so a frame has only a total.
select name || case track when 6 then ' (on a stream)' when 8 then ' (sampled)' else '' end as name,
    min(category) as category, nullif(count(*) filter (track <> 8), 0) as count,
    sum(ns)::double as total, avg(ns) filter (track <> 8) as mean, max(ns) filter (track <> 8) as longest,
    sum(count(*)) over ()::bigint as all_count, count(*) over () as all_names
from (
    select name, track, category,
        if(track = 7, null, least(coalesce(end_ns, last_ns), $last) - greatest(start_ns, $first)) as ns
    from ($source) join last_signs using (process_id)
    where start_ns <= $last and coalesce(end_ns, last_ns) >= $first and $condition
)
group by 1
order by total desc, 1
limit $most
