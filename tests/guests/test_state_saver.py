from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom.core.config.guest import FilePatch
from tackroom.guests.state_saver import BLOCK, patch_for, patched

FILES = st.lists(st.tuples(st.sampled_from(b"ab\0"), st.integers(0, 2 * BLOCK)), max_size=4).map(
    lambda runs: b"".join(bytes([byte]) * times for byte, times in runs)
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(FILES, min_size=1, max_size=5))
def test_a_file_is_made_again_from_its_patches(versions):
    patches = [patch_for("f", old, new) for old, new in zip([b"", *versions], versions, strict=False)]
    assert patched(patches) == {"f": versions[-1]}
    assert patched([*patches, FilePatch("f", None)]) == {}


def test_a_transcript_that_grows_costs_only_its_new_blocks():
    assert patch_for("f", b"x" * (100 * BLOCK + 1), b"x" * (101 * BLOCK + 1)).blocks == (100, 101)
