with recursive $sources
select hash(process_id, tid) as thread, start_ns, end_ns, $columns from numbered
