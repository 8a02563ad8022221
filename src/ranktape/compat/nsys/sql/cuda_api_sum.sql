-- Two versions of one call stay apart, as in nsys, though they print alike.
select part, duration, name as "Name", symbol as _symbol from cuda_calls
