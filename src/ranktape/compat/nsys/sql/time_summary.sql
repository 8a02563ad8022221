-- Totals of `duration` for each combination of the other columns of some events.
-- Columns that begin with an underscore are not shown.
with recursive $sources,
totals as (
    select * exclude (duration), sum(duration) as _total, count(*) as _count,
        avg(duration) as _mean, median(duration) as _median, min(duration) as _least,
        max(duration) as _most, stddev_samp(duration) as _deviation
    from ($events)
    group by all
)
select
    part as "Rank",
    100 * _total / nullif(sum(_total) over (partition by part), 0) as "Time (%)",
    _total as "Total Time (ns)",
    _count as "$count",
    _mean as "Avg (ns)",
    _median as "Med (ns)",
    _least as "Min (ns)",
    _most as "Max (ns)",
    coalesce(_deviation, 0) as "StdDev (ns)",
    * exclude (part)$range_label
from totals
order by part, _total desc, _count, columns(* exclude (part))
