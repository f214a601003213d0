"""The endings of names, of which no two in a run may be alike."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from dra_conformance.base.suffixes import suffix


@pytest.mark.parametrize("length", [4, 6])
def test_no_suffix_comes_twice_in_a_process(length):
    suffix()
    with ThreadPoolExecutor(4) as threads:
        batches = threads.map(lambda _: [suffix(length) for _ in range(25_000)], range(4))
    found = {each for batch in batches for each in batch}

    assert len(found) == 100_000
    assert all(re.fullmatch(f"[a-z0-9]{{{length}}}", each) for each in found)


def test_forked_process_does_not_count_along_with_its_parent():
    suffix()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        assert child.submit(suffix).result(timeout=60) != suffix()
