-- The ranges that fill a process's `long_gaps`. A step, or a range far longer than the gap, says
-- little. Of nested ones that cover alike, the outermost is named.
with hosts as (
    select tid, kind, name, start_ns, end_ns from ranges
    where process_id = $process_id and end_ns - start_ns > 300000
        and kind in ('op', 'nvtx', 'annotation', 'module', 'cuda_api')
        and end_ns > (select min(start_ns) from long_gaps)
    limit 50000
),
overlaps_of as (
    select bare_name(name) as name, tid, hosts.start_ns, hosts.end_ns, gaps.start_ns as gap,
        least(hosts.end_ns, gaps.end_ns) - greatest(hosts.start_ns, gaps.start_ns) as ns
    from hosts
    join long_gaps as gaps on hosts.start_ns < gaps.end_ns and hosts.end_ns > gaps.start_ns
    where ns > (hosts.end_ns - hosts.start_ns) / 2
        and bare_name(name) not in (select bare_name(name) from step_bounds where name is not null)
    qualify row_number() over (partition by gap order by ns desc, hosts.start_ns) = 1
)
select name, sum(ns) as total_ns
from overlaps_of
group by name
having total_ns > (select sum(end_ns - start_ns) / 4 from long_gaps)
order by total_ns desc, name
