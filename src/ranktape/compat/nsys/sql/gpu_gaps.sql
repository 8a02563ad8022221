with recursive $sources,
gaps as (
    select process_id, device, start_ns as gap_end,
        max((end_ns, context)) over (
            partition by process_id, device order by start_ns
            rows between unbounded preceding and 1 preceding
        ) as latest,
        latest[1] as gap_start
    from busy
)
select
    part as "Rank",
    row_number() over (partition by part order by gap_end - gap_start desc, gap_start) as "Row#",
    gap_end - gap_start as "Duration (ns)",
    gap_start as "Start (ns)",
    pid as "PID",
    device as "Device ID",
    latest[2] as "Context ID"
from gaps join device_spans using (process_id, device)
where gap_end - gap_start > $gap * 1000000::hugeint
qualify "Row#" <= $rows
order by 1, 2
