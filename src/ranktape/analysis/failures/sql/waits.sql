-- For each channel, the call at which it stopped and who is in it. Entries are counted, not ends,
-- since gloo also ends a call that times out or whose peer dies.
with calls as not materialized ($calls),
reached as materialized (
    select group_name, sender, receiver, rank, max(seq) as last_seq, min(start_ns) as first_ns,
        max(seq) filter (end_ns is not null) as ended_seq, min(seq) as first_seq,
        arg_max(is_timed, seq) as is_timed
    from calls group by all
),
groups as (
    select group_name, any_value(ranks) filter (len(ranks) > 0) as ranks
    from process_groups where attempt = $attempt group by all
),
channels as materialized (
    select group_name, sender, receiver, min(first_ns) as first_ns, list(rank) as callers
    from reached group by all
),
members as (
    select group_name, sender, receiver, first_ns,
        unnest(case when sender = -2 then coalesce(ranks, callers)
            else list_distinct([sender, receiver]) end) as rank
    from channels left join groups using (group_name)
),
recorded as (
    select processes.rank, max(coverage.start_ns) as covered_from_ns,
        max(coverage.start_ns) <= min(processes.start_ns + coalesce(attach_delay_ns, 0)) + 1000
            as is_whole
    from coverage join processes using (process_id)
    where role = 'main' and processes.attempt = $attempt
    group by all
),
-- A member with no call counts only if a call of its would have been recorded.
positions as materialized (
    select group_name, sender, receiver, rank, coalesce(last_seq, -1) as last_seq, ended_seq,
        first_seq, is_timed,
        coalesce(last_seq is not null or is_whole or covered_from_ns < members.first_ns, false)
            as is_known
    from members
    left join reached using (group_name, sender, receiver, rank)
    left join recorded using (rank)
    -- A receive from any source takes sends that no channel accounts for.
    anti join (select group_name, receiver as taker from channels where sender = -1) as wild
        on wild.group_name = members.group_name and taker = members.receiver and members.sender >= 0
),
stops as materialized (
    select group_name, sender, receiver,
        case when all_timed and next_seq <= least_seq then next_seq
            when least_seq < most_seq then least_seq + 1
            else least_seq end as stop_seq,
        unknown
    from (
        select group_name, sender, receiver, bool_and(is_timed) as all_timed,
            min(last_seq) filter (is_known) as least_seq, max(last_seq) as most_seq,
            greatest(max(ended_seq) + 1, max(first_seq)) as next_seq,
            list(rank) filter (not is_known and rank >= 0) as unknown
        from positions group by all
    )
    -- A pair's call that is matched and over says nothing, and there may be millions of pairs.
    where sender = -2 or least_seq < most_seq or next_seq <= least_seq or sender = -1
),
entries as (
    select group_name, sender, receiver, rank, min(seq) as seq, arg_min(name, seq) as name,
        min(start_ns) as start_ns, bool_or(is_timed) as is_timed,
        if(count(end_ns) = count(*), max(end_ns), null) as end_ns,
        arg_min(gpu_start_ns is not null, seq) as is_on_gpu
    from calls join stops using (group_name, sender, receiver)
    left join (select rank, max(end_ns) as stepped_ns from step_bounds where attempt = $attempt group by all)
        using (rank)
    where seq >= stop_seq and not coalesce(end_ns < stepped_ns, false)
    group by all
),
absences as (
    select group_name, sender, receiver, list(rank order by rank) as absent
    from positions join stops using (group_name, sender, receiver)
    where is_known and last_seq < stop_seq
    group by all
)
select group_name, sender, min(seq), arg_min(name, (seq, rank)),
    list((rank, start_ns, end_ns, is_timed, is_on_gpu) order by rank),
    coalesce(any_value(absent), []), coalesce(any_value(unknown), [])
from entries
join stops using (group_name, sender, receiver)
left join absences using (group_name, sender, receiver)
group by group_name, sender, receiver
order by min(start_ns)
