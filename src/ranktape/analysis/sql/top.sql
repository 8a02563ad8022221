-- The operators and the named ranges that took the most time, over all ranks. Only outermost
-- operators count, so no operator's time is counted twice.
with totals as (
    select
        kind,
        domain,
        name,
        count(*) as calls,
        sum(end_ns - start_ns) / 1e6 as total_ms,
        avg(end_ns - start_ns) / 1e3 as mean_us,
        max(end_ns - start_ns) / 1e3 as max_us
    from ranges
    where (kind = 'op' and depth = 0 or kind in ('nvtx', 'annotation') and style <> 'mark')
        and end_ns is not null
        and (attempt = $attempt or rank is null)
    group by all
)
select *
from totals
qualify row_number() over (partition by kind = 'op' order by total_ms desc, name) <= $most
order by total_ms desc, name
