"""Several GPUs in one fit. The emulator stands in for NCCL."""

import threading

import pytest

from gpugbdt import GBDTClassifier
from gpugbdt.backends.cuda import open_gpu
from gpugbdt.backends.cuda.runtime import nccl as reducers
from tests import shards as threads
from tests.emulator import nccl
from tests.helpers import assert_same_forest, make_table

MODEL = GBDTClassifier(n_estimators=2, max_depth=4, subsample=0.8, random_state=0, device="portable")


@pytest.fixture
def communicators(machine, monkeypatch):
    """Lists those made so far. A shard that waits for NCCL lets the other threads run."""
    monkeypatch.setattr(nccl, "groups", {})
    monkeypatch.delenv("NCCL_RUNTIME_CONNECT", raising=False)
    pause = reducers.NCCLReducer._pause

    def let_others_run(self, seconds):
        self.comm.turn.release()
        try:
            pause(self, 0.001)
        finally:
            self.comm.turn.acquire()

    monkeypatch.setattr(reducers.NCCLReducer, "_pause", let_others_run)
    yield lambda: [one for group in nccl.groups.values() for one in group.values()]
    assert not any(lock.locked() for lock in reducers._IN_USE.values())


def fit(devices):
    X, y = make_table(400, classes=3)
    fitted = threads.fit_on_shards(MODEL, devices, [1, 0, 1], X, y)
    for one in fitted:
        assert_same_forest(one, MODEL.fit(X, y))
    return fitted


def test_histograms_go_through_nccl(communicators):
    through_hosts = fit(["cuda:0", "cuda:0"])[0].comm_.bytes_added
    assert not communicators()  # shards that share a GPU cannot use it
    assert fit(["cuda:0", "cuda:1"])[0].comm_.bytes_added < through_hosts / 100
    assert [(one.state, one.calls) for one in communicators()] == [("destroyed", 2 * (3 + 4))] * 2


@pytest.mark.parametrize("obstacle", ["missing", "encrypted", "in use"])
def test_the_hosts_stand_in_for_nccl(communicators, monkeypatch, obstacle):
    monkeypatch.setattr(nccl, "available", obstacle != "missing")
    monkeypatch.setattr(threads.ThreadCommunicator, "encrypted", obstacle == "encrypted")
    with reducers._IN_USE.setdefault(1 if obstacle == "in use" else -1, threading.Lock()):
        fit(["cuda:0", "cuda:1"])
    assert not communicators()


def test_a_failed_shard_releases_the_others(communicators, monkeypatch):
    reduce = nccl.NcclCommunicator.allReduce

    def fail_on_one(self, *args):
        if self.device == 1 and self.calls == 5:
            raise ZeroDivisionError
        reduce(self, *args)

    monkeypatch.setattr(nccl.NcclCommunicator, "allReduce", fail_on_one)
    with pytest.raises(ZeroDivisionError):
        fit(["cuda:0", "cuda:1"])
    assert [one.state for one in communicators()] == ["aborted"] * 2


def test_a_failure_while_connecting_releases_the_others(communicators, monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(nccl, "NcclCommunicator", lambda size, name, rank: 1 // 0 if rank else never.wait())
    with pytest.raises(ZeroDivisionError):
        fit(["cuda:0", "cuda:1"])
    never.set()


def test_windows_follow_the_shard_with_least_memory(communicators, monkeypatch):
    monkeypatch.setattr(type(open_gpu(0)), "spare_bytes", lambda self: 1 << 30 if self.index else 2_000_000)
    fit(["cuda:0", "cuda:1"])


def test_kinds_of_device_cannot_mix(machine):
    with pytest.raises(ValueError, match="same kind of device"):
        fit(["cuda:0", "cpu"])
