-- NCCL's own NVTX ranges, which have a call's arguments and a communicator's facts.
create or replace temp macro communicator_in(payload) as
    printf('%016x', nullif(try_cast(payload ->> 'NCCL communicator ID' as ubigint), 0));
create or replace temp table nccl_ranges as
select process_id, tid, range_id, name, start_ns, end_ns,
    if(json_valid(payload), payload, null) as payload,
    if(json_valid(end_payload), end_payload, null) as end_payload
from ranges where kind = 'nvtx' and domain = 'NCCL' and style = 'pushpop'
