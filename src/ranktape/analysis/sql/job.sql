-- The job's size, and its first process's start. A capture's session may have begun long before
-- anything was recorded, so its time counts from its first event.
with ranged as (select sum(calls)::bigint as calls, min(start_ns) as first_ns from tallied_ranges()),
began as (
    select if(
        bool_or('supervised' in capabilities),
        min(start_ns),
        greatest(min(start_ns), least(
            (select first_ns from ranged), (select min(start_ns) from kernels),
            (select min(start_ns) from memops), (select min(start_ns) from gpu_ranges)
        ))
    ) as start_ns
    from processes
)
select
    (select max(attempt) + 1 from processes) as attempts,
    (select count(*) from processes where role <> 'sampler') as processes,
    (select coalesce(calls, 0) from ranged) as ranges,
    (select list(distinct format order by format) from processes) as formats,
    (from began) as start_ns
