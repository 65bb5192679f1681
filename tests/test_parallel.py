import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vtwm.parallel import threaded


@given(st.lists(st.integers(0, 2), max_size=12), st.integers(1, 4), st.integers(1, 5))
def test_results_keep_their_order_and_few_items_are_taken_ahead(delays, threads, backlog):
    taken = []
    items = (taken.append(index) or index for index in range(len(delays)))
    results = threaded(lambda index: time.sleep(delays[index] / 1000) or index, items, threads, backlog)
    for expected in range(len(delays)):
        assert next(results) == expected and len(taken) <= expected + 1 + backlog
    assert not list(results)


def test_an_error_comes_after_the_results_before_it():
    results = threaded(lambda x: 1 / x, [1, 2, 0, 4], threads=3)
    assert [next(results), next(results)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)
