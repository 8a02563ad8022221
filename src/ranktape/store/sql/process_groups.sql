-- Outside PyTorch, each process knows only its own place in a communicator.
with stored as ($rows),
members as (
    select group_name, list(rank order by group_rank) as members
    from stored join processes using (process_id)
    where group_rank is not null
    group by group_name
    having count(*) = max(size) and count(rank) = count(*) and count(distinct group_rank) = count(*)
)
select stored.* replace (coalesce(ranks, members) as ranks)
from stored left join members using (group_name)
