-- Each step, with the time at which its window opened.
select steps.process_id, step, steps.start_ns, steps.end_ns, coalesce(tid, -1) as tid, source, name,
    coalesce(coverage.start_ns, 0) as opened_ns
from step_bounds as steps
asof left join coverage on steps.process_id = coverage.process_id and steps.end_ns >= coverage.start_ns
where steps.end_ns > steps.start_ns
qualify row_number() over (partition by steps.process_id, step order by steps.start_ns desc) = 1
order by steps.process_id, steps.start_ns
