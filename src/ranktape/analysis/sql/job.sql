-- The job's size, and the time from its first process's start to its last one's end.
select
    (select max(attempt) + 1 from processes) as attempts,
    (select count(*) from processes where role <> 'sampler') as processes,
    (select coalesce(sum(calls), 0)::bigint from tallied_ranges()) as ranges,
    (select list(distinct format order by format) from processes) as formats,
    (
        select (greatest(max(end_ns), (select max(end_ns) from coverage)) - min(start_ns)) / 1e9
        from processes
    ) as duration_s
