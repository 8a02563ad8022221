select part, duration, name as "Operation" from memory_work
