"""Runs several shards of one fit as threads of this process."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

from gpugbdt.backends.devices import choose_backend
from gpugbdt.backends.tables import DenseBins, SparseBins
from gpugbdt.collective.communicator import Communicator
from gpugbdt.data.dataset import prepare
from gpugbdt.data.sources import ALL, ArraySource, Chain, dense
from gpugbdt.estimators import fitting


class ThreadCommunicator(Communicator):
    """The threads take turns, each running from one collective to the next, as the GPU emulator needs."""

    def __init__(self, rank, size, board, barrier, turn):
        super().__init__(rank, size)
        self.board, self.barrier, self.turn = board, barrier, turn
        self.calls = self.bytes_added = 0

    def gather(self, item):
        self.calls += 1
        items = self.board[self.calls % 2]  # a shard can be one call ahead of another, but not two
        items[self.rank] = pickle.dumps((self.calls, item))
        self.turn.release()
        try:
            self.barrier.wait(timeout=300)
        finally:
            self.turn.acquire()
        calls, gathered = zip(*map(pickle.loads, items), strict=True)
        assert set(calls) == {self.calls}
        return list(gathered)

    def add(self, array):
        assert array.dtype == "int64"
        self.bytes_added += array.nbytes
        return super().add(array)


def run_shards(size, function):
    """`function(comm)` for each rank. The first error stops them all, and is raised."""
    shared, errors = ([[None] * size, [None] * size], threading.Barrier(size), threading.Lock()), []
    everyone = [ThreadCommunicator(rank, size, *shared) for rank in range(size)]

    def run(comm):
        with comm.turn:
            try:
                result = function(comm)
                assert comm.gather("done") == ["done"] * size, "the shards made different calls"
                return result
            except BaseException as error:
                errors.append(error)
                comm.barrier.abort()
                for other in everyone:
                    other.abort()

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, everyone))
    if errors:
        raise next((e for e in errors if not isinstance(e, threading.BrokenBarrierError)), errors[0])
    return results


def _own_bins(backend, bins, rows):
    if isinstance(bins, DenseBins):
        return DenseBins(bins.edges, backend.asarray(np.ascontiguousarray(bins.columns[:, rows])))
    sizes = np.diff(bins.starts)[rows]
    starts = np.append(0, np.cumsum(sizes))
    entries = np.repeat(bins.starts[rows] - starts[:-1], sizes) + np.arange(starts[-1])
    arrays = map(backend.asarray, (starts, bins.feature[entries], bins.bin[entries]))
    return SparseBins(bins.edges, *arrays, bins.zero_bin)


def _own_rows(source, placement):
    own = ArraySource(dense(source).read(choose_backend("portable"), ALL, ALL)[placement.numbers()])
    return Chain(lambda: iter([own] if own.shape[0] else []), placement, own.shape[1], None)


def _own_share(backend, data, owners):
    """The part of a prepared dataset that a shard holds. Each set is cut into `len(owners)` stretches."""
    sets, table_rows, first = [], [], 0
    mine = np.flatnonzero(np.array(owners) == backend.comm.rank)[::-1]  # not even in order
    for whole in data.sets:
        cuts = (whole.n_rows * np.linspace(0, 1, len(owners) + 1) ** 1.5).astype(np.int64)
        if whole.query is not None:
            cuts[:-1] = np.searchsorted(whole.query, whole.query[cuts[:-1]])
        placement = backend.comm.place(mine.tolist(), np.diff(cuts)[mine])
        rows = placement.numbers()
        own = {
            name: backend.asarray(np.ascontiguousarray(array[..., rows]))
            for name in ("target", "weight", "offset")
            if (array := getattr(whole, name)) is not None
        }
        if whole.query is not None:
            own["query"] = backend.asarray(np.unique(whole.query[rows], return_inverse=True)[1])
        if whole.times:
            lower, upper = (backend.asarray(bound[rows]) for bound in whole.times[:2])
            own["times"] = whole.times._replace(lower=lower, upper=upper)
        if (grouping := whole.grouping) and grouping.of_row is not None:
            own["grouping"] = grouping._replace(
                of_row=backend.asarray(grouping.of_row[rows]), folds=backend.asarray(grouping.folds[rows])
            )
        own["reread"] = lambda schema, whole=whole, own=placement: _own_rows(whole.reread(schema), own)
        sets.append(whole._replace(source=_own_rows(whole.source, placement), placement=placement, **own))
        table_rows.append(first + rows)
        first += whole.n_rows
    return data._replace(bins=_own_bins(backend, data.bins, np.concatenate(table_rows)), sets=sets)


def fit_on_shards(model, device, owners, *args, checkpoint=None, **kwargs):
    """Each shard's fitted copy of `model`. `owners` gives the rank that holds each stretch of rows.

    The rows are read and binned as one table, so this tests training alone.
    """
    local = threading.local()
    devices = [device] * (max(owners) + 1) if isinstance(device, str) else device

    def own_backend(_, n_jobs, *__):
        return choose_backend(devices[local.comm.rank], n_jobs).sharded(local.comm)

    def own_share(backend, given, **settings):
        return _own_share(backend, prepare(choose_backend("portable"), given, **settings), owners)

    def fit(comm):
        local.comm, fitted = comm, copy.deepcopy(model)
        fitted.n_jobs, comm.checkpoint = 1 + comm.rank % 2, copy.deepcopy(checkpoint)
        fitted.fit(*args, **kwargs)
        fitted.comm_ = comm
        return fitted

    with mock.patch.multiple(fitting, choose_backend=own_backend, prepare=own_share):
        return run_shards(len(devices), fit)
