"""Fixtures for the tests of Ctrl-C."""

import gc
import signal

import pytest


@pytest.fixture
def no_collector():
    """Disable the garbage collector, as Python drops interrupts inside its callbacks.

    Hypothesis registers such a callback.
    """
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def send_interrupt(no_collector):
    """Provide a function that sends SIGINT to this process, and accepts any arguments.

    A background job starts with the signal ignored, so the default handler is installed first.
    """
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *args, **kwargs: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous_handler)
