-- Ranks that have taken more batches than a peer for the same number of backward passes, each with
-- the pass at which it got ahead for good. Without a loader, a batch is a forward pass.
with whole as (
    select process_id from coverage join processes using (process_id)
    where role = 'main' and processes.attempt = $attempt and processes.rank is not null
    group by all
    having count(*) = 1
        and min(coverage.start_ns) <= min(processes.start_ns + coalesce(attach_delay_ns, 0)) + 1000
),
events as materialized (
    select rank, start_ns, case
        when kind = 'backward' then 'pass'
        when name = 'DataLoader.start' then 'epoch'
        when kind = 'data' then 'fetch'
        when category_name is null then 'forward'
        else 'evaluation'
    end as what
    from ranges semi join whole using (process_id)
    where kind in ('backward', 'data') or kind = 'module' and depth = 0
),
unit as (select if(bool_or(what = 'fetch'), 'fetch', 'forward') as batch from events),
-- A stretch leads up to one backward pass, or to the rank's end.
stretches as (
    select rank, pass, count(*) filter (what = batch) as batches, bool_or(what = 'pass') as is_done,
        bool_or(what = 'epoch') as begins_epoch, bool_or(what = 'evaluation') as evaluates,
        max(start_ns) as end_ns
    from (
        select *, count(*) filter (what = 'pass')
            over (partition by rank order by start_ns rows between unbounded preceding and 1 preceding)
            as pass
        from events
    ), unit
    group by all
),
-- An evaluation on one rank takes batches too, so a stretch with one shows nothing.
compared as (
    select *,
        if(
            bool_or(evaluates) over alike or bool_or(begins_epoch) over alike and pass > 0, 0,
            batches - min(batches) filter (is_done) over alike
        ) as extra
    from stretches
    window alike as (partition by pass)
    qualify count(*) over alike = (select count(*) from whole) and bool_or(is_done) over alike
),
leads as (
    select *, total - min(total) over (partition by pass) as ahead
    from (
        select *, sum(greatest(extra, 0)) over (partition by rank order by pass) as total,
            max(pass) filter (begins_epoch) over (partition by rank order by pass) as epoch_pass
        from compared
    )
),
skips as (
    select rank, coalesce(max(pass) filter (ahead = 0), -1) + 1 as pass, arg_max(ahead, pass) as skipped
    from leads group by rank
    having skipped > 0
)
-- A loader that reads ahead does so from an epoch's first pass on, so that one's batches are left out.
select skips.rank, skipped::bigint,
    (
        select coalesce(sum(batches), 0) - if(skips.pass > coalesce(own.epoch_pass, 0), own.extra, 0)
        from leads
        where rank = skips.rank and pass > coalesce(own.epoch_pass, 0) and pass <= skips.pass
    )::bigint as batch,
    (
        select min(step) from step_bounds
        where rank = skips.rank and attempt = $attempt and end_ns >= own.end_ns
    ) as step,
    (select batch from unit) = 'fetch' as has_loader
from skips join leads as own using (rank, pass)
order by skips.pass, skips.rank
