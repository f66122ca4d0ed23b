"""A quick, seeded run of what tests/fuzz/streamr_frames.py does at length."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.frames import PARSER_SEEDS, SEEDS, feed, parse


@pytest.mark.parametrize("data", SEEDS, ids=lambda data: str(data[0]))
async def test_each_kind_of_frame_whole_and_empty(data):
    await feed(data)
    await feed(data[:1])


@given(st.sampled_from(SEEDS), st.integers(1, 200), st.integers(0, 8), st.binary(max_size=8))
def test_a_damaged_frame_causes_no_fault_and_delivery_goes_on(seed, start, length, patch):
    asyncio.run(feed(seed[:start] + patch + seed[start + length :]))


@given(st.sampled_from(PARSER_SEEDS), st.integers(0, 200), st.integers(0, 8), st.binary(max_size=8))
def test_the_parsers_keep_their_promises_on_damaged_input(seed, start, length, patch):
    parse(seed[:start] + patch + seed[start + length :])
