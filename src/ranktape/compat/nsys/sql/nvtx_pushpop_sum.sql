select part, duration, domain as _domain, name as _name from nvtx where style = 'pushpop'
