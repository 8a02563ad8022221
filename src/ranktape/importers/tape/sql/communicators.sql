-- What NCCL said of each communicator as it was made or ended. A split tells only of its parent.
select
    process_id,
    communicator,
    max(coalesce(ranks, devices)) as size,
    min(own_rank) as group_rank,
    greatest(count(distinct own_rank), max(devices), 1) as local_ranks
from (
    select process_id, communicator_in(facts) as communicator,
        try_cast(facts ->> 'No. of ranks' as integer) as ranks,
        try_cast(facts ->> 'No. of devices' as integer) as devices,
        try_cast(facts ->> 'Rank' as integer) as own_rank
    from (
        select process_id, coalesce(end_payload, payload) as facts from nccl_ranges
        where regexp_matches(name, '^ncclComm(Init|Destroy|Abort|Grow)')
        union all
        -- These outlast a window or a bounded tape.
        from kept_communicators
        where json_valid(facts) and not regexp_matches(facts, '"(Color|num_exclude)"')
    )
)
where communicator is not null
group by all
