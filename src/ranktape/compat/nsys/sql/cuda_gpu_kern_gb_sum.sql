select
    part,
    duration,
    printf('%4d %4d %4d', ifnull(grid_x, 0), ifnull(grid_y, 0), ifnull(grid_z, 0)) as "GridXYZ",
    printf('%4d %4d %4d', ifnull(block_x, 0), ifnull(block_y, 0), ifnull(block_z, 0)) as "BlockXYZ",
    name as "Name"
from named_kernels
