"""A line on a terminal or in a notebook that says what long work is doing."""

import contextlib
import threading
from collections.abc import Callable, Iterator

Show = Callable[[str], None]

QUIET_SECONDS = 2


def silent(step: str) -> None:
    pass


@contextlib.contextmanager
def progress() -> Iterator[Show]:
    """Gives a function that names the present step. A thread keeps the clock going within a step."""
    from tqdm.auto import tqdm

    with tqdm(bar_format="{desc} [{elapsed}]", leave=False, delay=QUIET_SECONDS, disable=None) as line:
        if line.disable:
            yield silent
            return
        is_done = threading.Event()

        def tick() -> None:
            while not is_done.wait(0.5):
                line.update()

        clock = threading.Thread(target=tick, daemon=True)
        clock.start()
        try:
            yield lambda step: line.set_description_str(step, refresh=False)
        finally:
            is_done.set()
            clock.join()
