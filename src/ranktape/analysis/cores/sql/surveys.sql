-- The means of each rank's surveys.
select processes.rank, host, processes.pid, ppid, name, avg(value) as mean
from metrics
join processes using (process_id)
where starts_with(name, '$prefix') and sampled_pid = processes.pid and role = 'main'
    and isfinite(value) and metrics.start_ns between $start_ns and $end_ns
group by all
order by all
