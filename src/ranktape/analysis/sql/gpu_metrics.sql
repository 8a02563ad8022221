-- Each sampled GPU's metrics over the whole run. One that no process used is its sampler's.
-- `number` is that of nvidia-smi, where a sampler gives it.
select
    rank, host, if(rank is null and role <> 'sampler', pid, null) as pid,
    role <> 'sampler' as is_used, device, coalesce(number, device) as number,
    name, unit, mean, peak, samples
from (
    select process_id, device, name, unit, avg(value) as mean, max(value) as peak,
        count(*) as samples
    from metrics
    where device is not null and phase is null and (attempt = $attempt or rank is null) and isfinite(value)
    group by all
)
join processes using (process_id)
left join (select process_id, device, uuid from devices) using (process_id, device)
left join (
    select uuid, min(device) as number from devices join processes using (process_id)
    where role = 'sampler' group by uuid
) using (uuid)
order by is_used desc, rank, host, pid, device, name
