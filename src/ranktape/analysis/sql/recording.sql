-- What may keep the data from telling which rank is slow.
select
    coalesce(list(rank order by rank) filter (state = 'missing'), []) as missing,
    count(*) as ranks,
    (
        select count(*) > 0 and bool_and(timing = 'enqueue') from collectives
        where attempt = $attempt and backend <> 'gloo'
    ) as has_only_calls,
    exists (from gpu_ranges where kind = 'graph' and attempt = $attempt) as has_whole_graphs
from ranks
where attempt = $attempt
