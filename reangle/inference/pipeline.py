"""Lazy iterator stages that run ahead of their consumer in background threads."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack

MAX_WORKER_COUNT = 6  # of one stage; more threads only contend for the GIL
IMAGE_LOOKAHEAD = 2  # of a stage whose items are full-resolution images


class Pipeline(ExitStack):
    """Owns the threads of its stages. Leaving the block cancels queued items and joins them.

    Only the consumer's thread submits items, and no worker waits for another stage. Idle workers
    therefore cannot deadlock or delay the interpreter's exit. A stage's exception is raised in the
    consumer.
    """

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        lookahead: int,
        is_sequential: bool = False,
    ) -> Iterator[Result]:
        """Yield `function` of each item in order, at most `lookahead` items ahead of the consumer.

        With `is_sequential`, one thread makes all calls, in order.
        """
        worker_count = 1 if is_sequential else min(os.process_cpu_count() or 1, MAX_WORKER_COUNT)
        executor = ThreadPoolExecutor(worker_count, "reangle-pipeline")
        self.callback(executor.shutdown, cancel_futures=True)
        return _map_ahead(executor, function, items, lookahead)

    def prefetch[Item](self, items: Iterable[Item], lookahead: int) -> Iterator[Item]:
        """Yield `items`, iterated in a background thread. They must not come from another stage."""
        iterator = iter(items)
        if isinstance(iterator, Generator):
            self.callback(iterator.close)
        singletons = self.map(
            lambda count: list(itertools.islice(iterator, count)),
            itertools.repeat(1),
            lookahead,
            is_sequential=True,
        )
        return itertools.chain.from_iterable(itertools.takewhile(bool, singletons))


def _map_ahead[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], lookahead: int
) -> Iterator[Result]:
    """Unlike `Executor.map`, this reads no item until the first result is requested."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > lookahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
