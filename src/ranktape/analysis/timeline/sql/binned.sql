-- Events that are alike and start in one bin of 2**bits ns, as one. A long event stays by itself.
select * exclude (bin, long_ns), long_ns is distinct from 0 as is_long
from (
    select process_id, $alike,
        if(end_ns - start_ns < 1 << $bits, start_ns >> $bits, start_ns) as bin,
        if(end_ns - start_ns < 1 << $bits, 0, end_ns - start_ns) as long_ns,
        min(start_ns) as start_ns, max(end_ns) as end_ns, count(*) as count,
        sum((end_ns - start_ns)::double) as total, max(end_ns - start_ns) as peak,
        $of_longest
    from $table
    where start_ns is not null and $condition
    group by all
)
