"""The ranks of a job, and this rank's share of the batch that is being trained on."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_tinsmith.src.convert import convert_to_tensor, read
from tinsmith import Tensor
from tinsmith import _native as native

# mpi4py's communicator, once `distribute` has found several ranks.
communicator: Any = None


def is_first() -> bool:
    return communicator is None or communicator.rank == 0


def any_rank(flag: bool) -> bool:
    return flag if communicator is None else bool(communicator.allreduce(int(flag)))


def sum_over_ranks(x: Tensor) -> Tensor:
    values = read(x).astype("float32", copy=False)
    total = np.empty_like(values)
    communicator.Allreduce(values, total)
    return convert_to_tensor(total, x.dtype)


class Share(NamedTuple):
    start: int
    size: int
    batch_size: int
    # Its part in a mean over the whole batch.
    weight: float

    @staticmethod
    def of(batch_size: int) -> "Share":
        rank, ranks = communicator.rank, communicator.size
        if batch_size < ranks:
            return Share(0, batch_size, batch_size, 1 / ranks)
        start, stop = rank * batch_size // ranks, (rank + 1) * batch_size // ranks
        return Share(start, stop - start, batch_size, (stop - start) / batch_size)

    def rows(self, x: Tensor) -> Tensor:
        return native.slice(x, 0, self.start, self.start + self.size, 1)

    def mean(self, x: Tensor) -> Tensor:
        """The mean over the whole batch, from one over this share. Its gradient is the same mean of the gradients."""
        total = sum_over_ranks(native.multiply(x, self.weight))
        return native.attach_gradient([x], [total], lambda gradients: [self.mean(gradients[0])])[0]


class _Thread(threading.local):
    share: Share | None = None


thread = _Thread()


@contextlib.contextmanager
def sharing(share: Share | None) -> Iterator[None]:
    outer, thread.share = thread.share, share
    try:
        yield
    finally:
        thread.share = outer


def is_shared(shape: Sequence[int]) -> bool:
    """Whether this looks like the shape of this rank's part of something that has a row for each sample."""
    return thread.share is not None and len(shape) > 0 and shape[0] == thread.share.size


def draw(sampler: Callable[[Sequence[int]], Tensor], shape: Sequence[int]) -> Tensor:
    """This rank's rows of what one process would draw. All have the same seeds, and must not get the same rows."""
    if thread.share is None or not is_shared(shape):
        return sampler(shape)
    return thread.share.rows(sampler((thread.share.batch_size, *shape[1:])))
