-- One process's ranges of some kind, within a time.
select start_ns, end_ns from ranges
where process_id = $process_id and start_ns >= $start_ns and end_ns <= $end_ns and ($condition)
order by start_ns
