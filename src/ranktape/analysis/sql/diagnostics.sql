-- Diagnostics, with those that differ only in their process merged. The worst come first.
select
    code,
    severity,
    min(message) as message,
    any_value(remedy) as remedy,
    sum(count) as count,
    coalesce(list(distinct rank order by rank) filter (rank is not null), []) as ranks
from diagnostics
group by code, severity, case when code not in ('tape_damaged', 'part_damaged') then message end
order by list_position(['error', 'warning', 'info'], severity), code, message
