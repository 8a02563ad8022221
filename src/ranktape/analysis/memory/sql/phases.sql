-- What each phase adds to a counter, in the mean of the steps that were read by phase.
with changes as (
    select phase, value - lag(value) over earlier as change,
        count(*) filter (phase = 'step') over earlier as step
    from metrics
    where process_id = $process_id and name = '$counter' and phase <> 'out_of_memory' and start_ns >= $start_ns
    window earlier as (order by start_ns)
)
select phase, sum(change) / count(distinct step) from changes
where phase <> 'step' and step > 0
group by phase
