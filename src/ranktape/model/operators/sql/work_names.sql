select (hash(kind, name) >> 1)::bigint as name_key, kind, name,
    coalesce(min(short_name), name, '') as short_name, max(registers) as registers
from ($work)
where $condition
group by kind, name
order by name_key
