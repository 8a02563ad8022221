select part, duration, domain as "Source", name as "Name" from calls where kind = 'mpi'
