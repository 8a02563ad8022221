-- Small copies to a GPU, and copies within one, do not block.
select *, source_memory as "Src Kind", target_memory as "Dst Kind"
from called_memory_work
where kind = 'memcpy'
    and regexp_matches(symbol, '^(cuda|hip)Memcpy') and symbol not like '%Async%'
    and not (direction = 'Host-to-Device' and bytes <= 64000)
    and coalesce(source_device <> target_device, true)
