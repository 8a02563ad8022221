-- The communicators that were called outside PyTorch's collectives, and so are no group of its.
select distinct call.process_id, communicator_in(payload) as communicator
from nccl_ranges as call
asof left join (from loop_ranges where kind = 'collective') as pytorch
    on call.process_id = pytorch.process_id and call.tid = pytorch.tid
    and call.start_ns >= pytorch.start_ns
where regexp_full_match(
        call.name,
        'nccl(AllReduce|AllGather|ReduceScatter|AlltoAll|Broadcast|Reduce|Gather|Scatter|Send|Recv)'
    )
    and (pytorch.start_ns is null or call.start_ns > pytorch.end_ns)
