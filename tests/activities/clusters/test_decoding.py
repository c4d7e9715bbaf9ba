"""A value that is too deep to parse does not affect the rest of the reply."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolkeeper.activities.clusters.decoding import decode
from poolkeeper.api.model import MAX_DEPTH, is_too_deep


def nested(depth):
    lists = depth - depth // 2
    return '{"a":' * (depth // 2) + "[" * lists + "]" * lists + "}" * (depth // 2)


@settings(max_examples=25)
@given(
    st.sampled_from([MAX_DEPTH, MAX_DEPTH + 1, 199, 300, 10_000]), st.text('"\\[]{}é', max_size=9)
)
def test_the_neighbours_of_a_deep_value_arrive_whole(depth, text):
    parts = [json.dumps(text), nested(depth), json.dumps({text: [text]}), nested(1200)]
    before, value, after, deepest = decode(f"[{','.join(parts)}]".encode())
    assert (before, after) == (text, {text: [text]})
    assert (is_too_deep(value), is_too_deep(deepest)) == (depth > MAX_DEPTH, True)


@pytest.mark.parametrize("body", [b"", b"<html>", b"[" * 1000, b'"' + b'\\"' * 100_000], ids=len)
def test_anything_else_is_not_json(body):
    with pytest.raises(json.JSONDecodeError):
        decode(body)


@pytest.mark.parametrize("raw", [b'"\\ud800"', b'"\xff"', b"9" * 5000], ids=len)
def test_the_neighbours_of_raw_data_that_is_hardly_json_arrive_whole(raw):
    assert decode(b'["before", %s, 12]' % raw)[::2] == ["before", 12]
