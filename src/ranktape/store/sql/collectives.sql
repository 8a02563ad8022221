-- NCCL numbers a peer within its communicator, and the tables within the job.
select stored.* replace (
    coalesce(peer, if(group_peer >= 0, members[group_peer::bigint + 1], null)) as peer
)
from ($rows) as stored
left join (
    select process_id, group_name, ranks as members from process_groups where group_rank is not null
) using (process_id, group_name)
