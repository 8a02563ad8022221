-- A node counts under each prefix of its path.
select prefix as "Name", sum(calls)::bigint as "Num Calls Aggregated",
    count(*) filter (is_eligible) as "Num TC Eligible Ops", count(*) filter (uses_tc) as "Num Ops Using TC",
    $times
from (
    select *, array_to_string(pieces[:depth], '/') || '/' as prefix
    from (select *, string_split(path, '/') as pieces, unnest(range(1, len(pieces))) as depth from dlprof_nodes)
)
group by prefix
order by prefix
