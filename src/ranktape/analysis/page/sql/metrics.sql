-- A series is one metric of one GPU, process or node. Allocations count as the level that they make.
with page_samples as not materialized (
    with sampled as (
        from metrics where attempt = $attempt or rank is null
    ),
    changes as (
        select process_id, device, 'Allocated by CUDA' as name, start_ns,
            if(name = 'free', -bytes, bytes) as bytes
        from allocations
        where memory = 'Device' and attempt = $attempt
        union all
        select process_id, device, 'Allocated while recording', start_ns, value
        from sampled
        where name = 'Allocation' and not exists (from metrics where name = 'Total Allocated')
    )
    from (
        select process_id, device, sampled_pid, name,
            case unit when 'bytes' then 'B' when 'Throughput %' then '%' else unit end as unit,
            start_ns, value
        from sampled
        where name <> 'Allocation' and not starts_with(name, 'Cores: ') and phase is distinct from 'out_of_memory'
            and not regexp_matches(name, '^(Link|Port) \w+: ')
        union all
        select process_id, device, null, name, 'B', start_ns,
            sum(bytes) over (partition by process_id, device, name order by start_ns)
        from changes
    )
    where abs(value) < 1e100 and start_ns is not null
),

page_series as materialized (
    with found as (
        select process_id, device, sampled_pid, name, unit, count(*) as samples, sum(value) as total,
            min(value) as least, max(value) as greatest, min(start_ns) as first_ns, max(start_ns) as last_ns
        from page_samples
        group by all
    ),
    owned as (
        select found.*, device is not null as on_gpu,
            not on_gpu and regexp_matches(name, '^(Node|Cgroup|/dev/shm) ') as of_node,
            rank is not null and role = 'main' and coalesce(sampled_pid = pid, true) as of_rank,
            case
                when of_node or role = 'sampler' and on_gpu then coalesce(left(host, 60), 'node')
                when of_rank then 'rank ' || rank
                else 'pid ' || coalesce(sampled_pid, pid, 0)
            end || coalesce(', GPU ' || device, '') as owner,
            coalesce(if(
                of_node,
                host in (select host from processes where list_contains($culprits, rank))
                    and (select count(distinct host) from processes) > 1,
                of_rank and list_contains($culprits, rank)
            ), false) as is_culprit,
            rank
        from found
        join processes using (process_id)
    )
    select *, dense_rank() over (order by name, unit, on_gpu) as metric,
        row_number() over (partition by name, unit, on_gpu order by is_culprit desc, rank, owner) as place,
        count(*) over (partition by name, unit, on_gpu) as owners
    from owned
),

-- A bin is no narrower than the time between samples, or most would lack some series.
page_metrics as materialized (
    select metric, name, unit, on_gpu, owners, sum(samples)::bigint as samples,
        sum(total) / sum(samples) as mean, min(least) as least, max(greatest) as greatest,
        min(first_ns) as first_ns, max(samples) > 1 and min(least) < max(greatest) as varies,
        greatest(
            (max(last_ns) - min(first_ns)) // $most_bins + 1,
            coalesce(median((last_ns - first_ns) / (samples - 1)) filter (samples > 1), 0)::bigint
        ) as width_ns,
        max(samples) > $most_bins as is_binned,
        count(*) over () as metrics
    from page_series
    group by metric, name, unit, on_gpu, owners
    order by unit is distinct from 'B', varies desc, metric
    limit $most_metrics
),

-- For each metric that varies: all its series together, with no `place`, and those drawn alone.
by_series as (
    select metric, place, owner, is_culprit,
        series.owners <= $most_lines or is_culprit and place <= $most_lines as is_drawn,
        (start_ns - page_metrics.first_ns + width_ns // 2) // width_ns as bin,
        sum(value) as total, count(*) as samples, min(value) as least, max(value) as greatest
    from page_samples as sample
    join page_series as series
        on sample.process_id = series.process_id and sample.name = series.name
        and sample.device is not distinct from series.device
        and sample.sampled_pid is not distinct from series.sampled_pid
        and sample.unit is not distinct from series.unit
    join page_metrics using (metric)
    where varies
    group by all
),
bins as (
    select metric, place, owner, is_culprit, bin, total / samples as mean, least, greatest
    from by_series
    where is_drawn
    union all
    select metric, null, null, false, bin, sum(total) / sum(samples), min(least), max(greatest)
    from by_series
    group by metric, bin
),
lines as (
    select metric, place, owner, is_culprit, list(bin order by bin) as bins,
        list(printf('%.4g', mean)::double order by bin) as mean,
        list(printf('%.4g', least)::double order by bin) filter (place is null) as least,
        list(printf('%.4g', greatest)::double order by bin) filter (place is null) as greatest
    from bins
    group by metric, place, owner, is_culprit
)
select page_metrics.*, (
    select list(struct_pack(owner, is_culprit, bins, mean, least, greatest) order by place)
    from lines where lines.metric = page_metrics.metric
) as lines
from page_metrics
order by metric
