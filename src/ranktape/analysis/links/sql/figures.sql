-- Each link's and port's figures, in bins of time. A port is its host's, whoever sampled it.
with samples as (
    select host, if(target = '', null, process_id) as process_id, figure, source, target,
        sample.start_ns as time_ns, value
    from (
        select process_id, start_ns, value,
            unnest(regexp_extract(name, $$pattern, ['figure', 'source', 'target']))
        from metrics
        where (starts_with(name, 'Link ') or starts_with(name, 'Port '))
            and start_ns between $start_ns and $end_ns and value between 0 and 1e30
    ) as sample
    join processes using (process_id)
    where figure <> ''
)
select host, process_id, source, target, (samples.time_ns - $start_ns) // $width_ns as bin,
    dense_rank() over (order by host, process_id, source, target) - 1 as link,
    max(time_ns) as time_ns,
    coalesce(sum(value) filter (figure = 'Sent'), 0) as sent,
    coalesce(median(value) filter (figure in ('Delivery', 'Speed')), 0) as possible,
    coalesce(if(target = '', sent / nullif(possible, 0), sum(value) filter (figure = 'Busy')), 0) as busy_s,
    coalesce(sum(value) filter (figure = 'Resent'), 0) as resent,
    coalesce(sum(value) filter (figure = 'Errors'), 0) as errors,
    coalesce(sum(value) filter (figure = 'Drops'), 0) as drops
from samples
group by host, process_id, source, target, bin
order by link, bin
