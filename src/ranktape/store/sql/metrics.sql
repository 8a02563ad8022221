-- A sampler knows a GPU by its UUID. Its samples go to the lowest rank that used that GPU, in the
-- attempt of their time.
with users as (
    select uuid, arg_min(process_id, (p.rank, p.start_ns)) as owner_id,
        arg_min(device, (p.rank, p.start_ns)) as owner_device,
        if(p.attempt = min(p.attempt) over (partition by uuid), 0, min(p.start_ns - p.clock_offset_ns))
            as since_ns
    from devices join processes as p using (process_id)
    where role <> 'sampler' and 'supervised' in capabilities and uuid is not null
    group by uuid, p.attempt
),
sampled as (
    select process_id, device, uuid from devices join processes using (process_id)
    where role = 'sampler'
)
select sample.* exclude (uuid) replace (
    coalesce(owner_id, process_id) as process_id, coalesce(owner_device, device) as device
)
from (from ($rows) left join sampled using (process_id, device)) as sample
asof left join users on sample.uuid = users.uuid and sample.start_ns >= users.since_ns
