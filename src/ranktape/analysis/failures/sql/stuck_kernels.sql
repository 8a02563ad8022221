-- For each process, the first kernel that began and never ended, unless its stream went on after it.
select process_id, arg_min(short_name, start_ns), min(start_ns)
from (from kernels where attempt = $attempt and start_ns is not null and end_ns is null) as stuck
anti join kernels as later
    on later.process_id = stuck.process_id and later.stream = stuck.stream
    and later.start_ns > stuck.start_ns
group by all
