-- Each sampled GPU's metrics over the whole run. One that no process used is its sampler's.
select
    rank, host, if(rank is null and role <> 'sampler', pid, null) as pid,
    role <> 'sampler' as is_used, device, name, unit, mean, peak, samples
from (
    select process_id, device, name, unit, avg(value) as mean, max(value) as peak,
        count(*) as samples
    from metrics
    where device is not null and (attempt = $attempt or rank is null) and isfinite(value)
    group by all
)
join processes using (process_id)
order by is_used desc, rank, host, pid, device, name
