"""Which worker gets which trial: where it can, one that already has the trial's image."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from itertools import count
from typing import Generic, TypeVar

Worker = TypeVar("Worker")
_MAX_ROUNDS_OVERTAKEN = 4


class Placement(Generic[Worker]):
    """Assigns waiting trials to workers with a free slot. Every worker has the image None."""

    def __init__(self) -> None:
        self._limit: int | None = None
        self._taken = self._most_each = 0
        self._free: Counter[Worker] = Counter()
        self._images: dict[Worker, set[Hashable]] = {}
        self._holders: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[tuple[int, asyncio.Future[Worker]]]] = {}
        self._arrivals = count()
        self._is_due = False

    def add(self, worker: Worker, seats: int, images: Iterable[Hashable]) -> None:
        self._images[worker] = {None, *images}
        self._holders.update(self._images[worker])
        self._free[worker] = seats
        self._most_each = max(self._most_each, seats)
        self._match_soon()

    def remove(self, worker: Worker) -> None:
        self._holders.subtract(self._images.pop(worker, ()))
        del self._free[worker]

    def limit(self, seats: int | None) -> None:
        """Set how many trials may run at once, on all workers together."""
        self._limit = seats
        self._match_soon()

    def forget(self, image: Hashable) -> list[Worker]:
        """Records that no worker has the image any more, and returns the workers that had it."""
        holders = [worker for worker, images in self._images.items() if image in images]
        for worker in holders:
            self._images[worker].remove(image)
        del self._holders[image]
        return holders

    async def take(self, image: Hashable) -> Worker:
        seat: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(image, deque()).append((next(self._arrivals), seat))
        self._match_soon()
        try:
            return await seat
        except asyncio.CancelledError:
            if not seat.cancelled():
                self.leave(seat.result())
            raise

    def leave(self, worker: Worker) -> None:
        self._taken -= 1
        if worker in self._images:
            self._free[worker] += 1
        self._match_soon()

    def _match_soon(self) -> None:
        """Match on the loop's next turn, so that trials which arrive together are placed together."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._match)

    def _match(self) -> None:
        self._is_due = False
        while self._waiting and self._free and (self._limit is None or self._taken < self._limit):
            worker, image = self._best()
            _, seat = self._waiting[image].popleft()
            if not self._waiting[image]:
                del self._waiting[image]
            if seat.cancelled():
                continue
            seat.set_result(worker)
            self._taken += 1
            self._free[worker] -= 1
            if not self._free[worker]:
                del self._free[worker]
            if image not in self._images[worker]:
                self._images[worker].add(image)
                self._holders[image] += 1

    def _best(self) -> tuple[Worker, Hashable]:
        """The next worker to get a trial, and the image of the trial that it gets.

        A worker fetches an image that another has only if it would otherwise be idle.
        """
        idlest = [worker for worker, _ in self._free.most_common()]
        nobodys = (image for image in self._waiting if not self._holders[image])
        new = next(nobodys, next(iter(self._waiting)))
        # Early stopping tests tasks in order, so one trial that waited for ever would hold up all.
        patience = _MAX_ROUNDS_OVERTAKEN * self._most_each * len(self._images)
        for worker in idlest:
            if own := self._waiting.keys() & self._images[worker]:
                image = min(own, key=self._arrival)
                if not self._holders[new] and self._arrival(image) - self._arrival(new) > patience:
                    break
                return worker, image
        return idlest[0], new

    def _arrival(self, image: Hashable) -> int:
        return self._waiting[image][0][0]
