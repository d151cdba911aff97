"""With one replica a sum across replicas is the identity. tests/distribute has more of them."""

from cutape._ops.collectives import all_sum
from tests.op_table import NUMBERS, Op, normal

OPS = [
    Op(
        "all_sum",
        lambda x, y: all_sum([x, y], "testing"),
        lambda x, y: [x, y],
        [normal(3), normal(2, 4)],
        NUMBERS,
    )
]
