-- What is kept as JSON of an event's arguments.
select
    number,
    case
        when keeps_args then (piece -> 'args')::varchar
        when is_collective_kernel then json_transform(piece, '{"args": {
            "Collective name": "varchar", "In msg nelems": "bigint", "Out msg nelems": "bigint",
            "dtype": "varchar", "Group size": "bigint", "Process Group Name": "varchar",
            "Process Group Ranks": "varchar", "Seq": "bigint", "Src Rank": "integer",
            "Dst Rank": "integer"
        }}').args::json::varchar
    end as payload,
    case when is_convolution then (piece -> '$$.args."Concrete Inputs"')::varchar end as arguments
from pieces
