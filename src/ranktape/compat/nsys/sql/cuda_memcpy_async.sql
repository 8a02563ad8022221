select *, source_memory as "Src Kind", target_memory as "Dst Kind"
from called_memory_work
where kind = 'memcpy'
    and regexp_matches(symbol, '^(cuda|hip)Memcpy.*Async')
    and 'Pageable' in (source_memory, target_memory)
