-- The last reading of each counter that a process had, or its wrapper, or its node.
with own as (from processes where process_id = $process_id)
select name, arg_max(value, metrics.start_ns)
from metrics join processes as owner using (process_id), own
where metrics.start_ns <= $until_ns and unit = 'B' and isfinite(value) and (value > 0 or name <> 'Memory')
    and case
        when starts_with(name, 'Node ') then owner.host = own.host
        when regexp_matches(name, '^(Cgroup|/dev/shm) ') then owner.part = own.part
        else process_id = own.process_id and coalesce(sampled_pid = own.pid, true)
    end
group by name
