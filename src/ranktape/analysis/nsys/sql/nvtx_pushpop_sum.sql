select part, duration, label as "Range" from nvtx where style = 'pushpop'
