-- A row of `event_counts` for each process.
select process_id, coalesce(ranges, 0) as ranges, coalesce(operators, 0) as operators,
    coalesce(kernels, 0) as kernels, coalesce(life_ns, 0) as life_ns
from processes
left join (
    select process_id, sum(calls)::bigint as ranges,
        (sum(calls) filter (kind = 'op'))::bigint as operators
    from tallied_ranges()
    group by all
) using (process_id)
left join (
    select process_id, count(*) as kernels
    from (
        select process_id from kernels union all select process_id from memops
        union all select process_id from gpu_ranges where kind = 'graph'
    )
    group by all
) using (process_id)
left join (select process_id, max(end_ns) - min(start_ns) as life_ns from coverage group by all)
    using (process_id)
