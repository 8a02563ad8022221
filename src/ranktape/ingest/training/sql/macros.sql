create or replace temp macro is_communication(kernel) as
    regexp_matches(kernel, '^(void |_Z\d+)?(nccl|rccl|msccl).*Kernel');

-- Our name for a collective, from PyTorch's, NCCL's, MPI's or that of its kernel.
create or replace temp macro collective_named(text) as (
    map {
        'allreduce': 'all_reduce', 'allgather': 'all_gather', 'reducescatter': 'reduce_scatter',
        'alltoall': 'all_to_all', 'broadcast': 'broadcast', 'bcast': 'broadcast',
        'barrier': 'barrier', 'sendrecv': 'send_recv', 'send': 'send', 'recv': 'recv',
        'gather': 'gather', 'scatter': 'scatter', 'reduce': 'reduce'
    }
)[regexp_extract(
    replace(lower(text), '_', ''),
    'allreduce|allgather|reducescatter|alltoall|broadcast|bcast|barrier|sendrecv|send|recv|gather|scatter|reduce'
)];

-- Without what differs from call to call: emit_nvtx's arguments, and a step's number.
create or replace temp macro bare_name(name) as regexp_replace(
    name, ', (seq|op_id|sizes|stashed seq) = .*|[ #_:=]+\d+$', ''
);
