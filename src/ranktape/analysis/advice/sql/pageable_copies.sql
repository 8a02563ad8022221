-- The large pageable copies, as in model/breakdown/sql/gpu_work.sql.
select count(*), sum(bytes)::bigint, sum(end_ns - start_ns)::bigint as ns,
    sum(if(target_memory = 'Pageable', end_ns - start_ns, 0)) > ns / 2 as is_to_host
from memops
where process_id = $process_id and start_ns between $start_ns and $end_ns and end_ns >= start_ns
    and 'Pageable' in (source_memory, target_memory) and bytes >= 65536
