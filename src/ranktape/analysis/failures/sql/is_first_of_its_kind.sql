-- Whether a call's group had never before made one of that name and size.
with calls as not materialized ($calls),
call as (from calls where rank = $rank and start_ns = $start_ns limit 1)
select not exists (
    from calls join call using (group_name, name)
    where calls.seq < call.seq and calls.bytes is not distinct from call.bytes
)
