-- The host's sampler knows a process by its pid. What has none, or left no tape, goes to the first
-- process of the part.
with samplers(process_id, part) as (values $samplers),
own as (
    select process_id as owner_id, part, pid,
        if(start_ns = min(start_ns) over (partition by part, pid), 0, start_ns - clock_offset_ns) as since_ns,
        first(process_id) over (partition by part order by start_ns) as first_id
    from processes where role <> 'sampler'
)
select sample.* exclude (part)
    replace (coalesce(owner_id, firsts.first_id, sample.process_id) as process_id)
from (from ($rows) left join samplers using (process_id)) as sample
left join (select distinct part, first_id from own) as firsts using (part)
asof left join own
    on sample.part = own.part and sample.sampled_pid = own.pid and sample.start_ns >= own.since_ns
