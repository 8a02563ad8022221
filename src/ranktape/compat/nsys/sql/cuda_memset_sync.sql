select *, target_memory as "Memory Kind"
from called_memory_work
where kind = 'memset'
    and regexp_matches(symbol, '^(cuda|hip)Memset') and symbol not like '%Async%'
    and target_memory in ('Pinned', 'Managed')
