"""Launches that run side by side in a graph give what they give one after another."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cutape as tf
from tests.support import assert_close, normal

pytestmark = pytest.mark.cuda

spans = st.lists(
    st.builds(lambda a, n: (a, a + n), st.integers(0, 24), st.integers(0, 4)), max_size=2
)
programs = st.lists(st.tuples(spans, spans), min_size=1, max_size=30)


def overlap(these, those):
    return any(max(a, c) < min(b, d) for a, b in these for c, d in those)


def ancestors(edges):
    found = []
    for before in edges:
        found.append(set(before).union(*(found[i] for i in before)))
    return found


def conflicts(program):
    return [
        {
            i
            for i, (read, written) in enumerate(program[:j])
            if overlap(written, reads + writes) or overlap(read, writes)
        }
        for j, (reads, writes) in enumerate(program)
    ]


@given(programs, st.integers(1, 4))
def test_launches_that_share_memory_keep_their_order(program, count):
    from cutape._backends.cuda import lanes

    needs = list(lanes.dependencies([lanes.Touch(*pair) for pair in program]))
    wanted = ancestors(conflicts(program))
    assert ancestors(needs) == wanted
    turns = lanes.assign(needs, count)
    edges = [
        {*turn.waits, *(i for i in range(j) if turns[i].lane == turn.lane)}
        for j, turn in enumerate(turns)
    ]
    assert all(want <= got for want, got in zip(wanted, ancestors(edges), strict=True))
    assert lanes.last_beside(needs, 5) == [
        max(j for j in range(i, min(i + 6, len(needs))) if i not in wanted[j])
        for i in range(len(needs))
    ]


def test_a_chain_keeps_to_one_lane_and_its_branches_leave_it():
    from cutape._backends.cuda import lanes

    assert lanes.assign([set(), {0}, {0, 1}], 4) == [(0, [])] * 3
    fork_and_join = [set(), {0}, {0}, {1}, {2, 3}]
    assert lanes.assign(fork_and_join, 4) == [(0, []), (0, []), (1, [0]), (0, []), (0, [2])]


def test_branches_with_split_reductions_and_products_agree_with_eager_ops():
    def step(*xs):
        totals = [tf.reduce_sum(tf.tanh(x @ tf.transpose(x[:16])), 0) for x in xs]
        return [tf.reduce_sum(a[:, None] * b) for a, b in itertools.combinations(totals, 2)]

    compiled = tf.function(step)
    for seed in range(3):
        xs = [tf.constant(np.roll(normal(4096 + 8 * i, 8), seed)) for i in range(4)]
        assert_close(compiled(*xs), step(*xs), slack=100)
