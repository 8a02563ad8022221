-- Whether PyTorch's loader runs without workers, which the name of its iterator tells.
select coalesce(bool_and(contains(name, 'SingleProcess')), false)
from (
    select name from tallied_ranges()
    where process_id = $process_id and contains(name, 'DataLoaderIter') limit 100
)
