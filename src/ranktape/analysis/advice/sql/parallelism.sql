-- What the job said that it uses, or what the names of its ranges show.
select unnest(frameworks) from processes
union
select case
    when starts_with(name, 'DistributedDataParallel') or contains(name, 'torch.distributed.ddp.reducer')
        then 'ddp'
    when starts_with(name, 'FSDP::') or starts_with(name, 'FullyShardedDataParallel') then 'fsdp'
    when starts_with(name, 'DeepSpeedEngine') then 'deepspeed'
end
from tallied_ranges()
where contains(name, 'DataParallel') or contains(name, 'ddp.reducer') or starts_with(name, 'FSDP::')
    or starts_with(name, 'DeepSpeedEngine')
