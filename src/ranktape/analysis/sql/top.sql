-- The operators, named ranges and kernels that took the most time, over all ranks. Only outermost
-- operators count, so no operator's time is counted twice.
with events as (
    select if(kind = 'op' and detail = 'annotation', 'annotation', kind) as kind, domain,
        without_arguments(name) as name, calls, total_ns, max_ns, attempt, rank
    from tallied_ranges()
    where kind = 'op' and depth = 0 or kind in ('nvtx', 'annotation') and style <> 'mark'
    union all
    select 'kernel', null, name, 1, end_ns - start_ns, end_ns - start_ns, attempt, rank from kernels
),
totals as (
    select
        kind,
        domain,
        name,
        sum(calls)::bigint as calls,
        sum(total_ns) / 1e6 as total_ms,
        sum(total_ns) / sum(events.calls) / 1e3 as mean_us,
        max(max_ns) / 1e3 as max_us
    from events
    where total_ns is not null and (attempt = $attempt or rank is null)
    group by all
),
-- A heap for each list spares sorting all the names. DuckDB's holds under a million.
lists as (
    select min_by(totals, (-total_ms, name, domain), least($most, 999999)) as rows
    from totals
    group by kind = 'op', kind = 'kernel'
)
from (select unnest(rows, recursive := true) from lists)
order by total_ms desc, name, domain
