-- How long each rank that never made a collective was seen waiting for the others to join.
select rank, max(start_ns) - min(start_ns)
from samples
where kind = 'python' and attempt = $attempt and rank is not null
    and process_id not in (select process_id from collectives)
    and regexp_matches(array_to_string(stack, chr(10)), '(?m)^init_process_group \(')
group by all
