"""A plugin that keeps Python's garbage collector from searching the imported modules again and again."""

import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        # What collection made lives until the end of the run.
        gc.freeze()
        gc.set_threshold(50_000)  # As the command does.
        gc.enable()
