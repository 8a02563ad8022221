-- Perfetto takes two processes with one pid for the same, so a pid that repeats is replaced.
select
    process_id,
    if(count(*) over (partition by pid) = 1 and pid between 1 and 4194304, pid,
        4194304 + row_number() over (order by attempt, rank, host, start_ns, pid)) as shown_pid,
    pid,
    concat_ws(' ',
        'rank ' || lpad(rank::varchar, length(max(rank) over ()::varchar)::integer, '0'),
        nullif(role, 'main'), if(rank is null, left(command, 60), null),
        if(max(attempt) over () > 0, 'attempt ' || attempt, null), 'on ' || host,
        if(shown_pid = pid, null, 'pid ' || pid)
    ) as title
from processes
