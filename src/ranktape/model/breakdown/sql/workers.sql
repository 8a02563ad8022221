-- Processes, with how many events each has.
select process_id, rank, pid, host, node, pod, part, format, capabilities, role, state,
    clock_offset_ns, clock_drift_ppm, clock_error_ns,
    coalesce(kernels, 0) as kernels, coalesce(ranges, 0) as ranges,
    coalesce(greatest(end_ns, covered_ns) - start_ns, 0) as life_ns
from processes
left join (
    select process_id, count(*) as kernels
    from (
        select process_id from kernels union all select process_id from memops
        union all select process_id from gpu_ranges where kind = 'graph'
    )
    group by all
) using (process_id)
left join (select process_id, sum(calls)::bigint as ranges from tallied_ranges() group by all) using (process_id)
left join (select process_id, max(end_ns) as covered_ns from coverage group by all) using (process_id)
where $condition
order by rank, host, pid
