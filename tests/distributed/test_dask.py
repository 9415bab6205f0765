"""A real cluster of worker processes on loopback gives the model that one process does."""

import gc
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, get_worker, secede, wait
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpugbdt import (
    Dataset,
    GBDTClassifier,
    GBDTDistributionRegressor,
    GBDTIntervalRegressor,
    GBDTRanker,
    RandomForestClassifier,
)
from gpugbdt.distributed import transport
from tests.data.common import QUICK, classifier, messy_frame, regressor
from tests.helpers import assert_same_forest, customers, make_table
from tests.survival.common import assert_same_survival, at_visits, automatic, make_times

X, Y = make_table(1500)
LABELS = np.array(["low", "middling", "high"])[np.digitize(Y, [-1, 1])]
CUTS = [0, 3, 3, 700, 760, 1200, 1500]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or its health page takes port 8787
    with LocalCluster(n_workers=3, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def every_shard_ends(client):
    client.wait_for_workers(3, timeout=120)
    yield
    deadline = time.monotonic() + 60
    while any(client.run(lambda: len(transport.OPEN)).values()) or any(client.processing().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def spread(client, data, n_workers=3, cuts=CUTS, first=0):
    """A collection whose partitions lie on the workers in turn. Any worker may recompute one."""
    workers = itertools.cycle(np.roll(sorted(client.nthreads()), -first)[:n_workers].tolist())
    pieces = [data[a:b] for a, b in itertools.pairwise(cuts)]
    futures = [
        client.submit(lambda piece: piece, piece, workers=worker, allow_other_workers=True, pure=False)
        for piece, worker in zip(pieces, workers, strict=False)
    ]
    wait(futures)
    if not isinstance(data, np.ndarray):
        return dd.from_delayed(futures, meta=data[:0], verify_meta=False)
    blocks = [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, pieces, strict=True)]
    return da.concatenate(blocks)


def assert_same_fit(model, expected):
    assert_same_forest(model, expected)
    for name in ("evals_result_", "best_score_", "settings_", "seed_", "margin_"):
        assert getattr(model, name, None) == getattr(expected, name, None), name
    assert_array_equal(getattr(model, "classes_", None), getattr(expected, "classes_", None), strict=True)


def test_a_monotone_ordered_category_and_average_precision(client):
    frame = pd.DataFrame({"x": X[:, 1], "band": pd.cut(X[:, 0], [-9, -1, 0, 1, 9], labels=list("dcba"))})
    model = classifier(monotone_constraints={"band": 1}, eval_metric="average_precision")
    expected = clone(model).fit(frame, Y > 0, eval_set=(frame, Y > 1))
    lazy = spread(client, frame)
    assert_same_fit(model.fit(lazy, Y > 0, eval_set=(lazy, Y > 1)), expected)
    with pytest.raises(ValueError, match="oob_score needs all rows on one device"):
        RandomForestClassifier(oob_score=True).fit(lazy, Y > 0)


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_frames_weights_and_early_stopping(client, n_workers):
    frame, y, weight = messy_frame()
    y = pd.Series(np.array(["low", "middling", "high"])[np.digitize(y, [1, 4])])
    model = classifier(n_estimators=30, early_stopping_rounds=2, subsample=0.7, class_weight="balanced")
    held_out = frame[:100], y[100:200]
    expected = clone(model).fit(frame, y, weight, eval_set=[held_out, held_out])
    assert expected.n_estimators_ < 20
    lazy = [spread(client, a, 1, [0, 100]) for a in held_out]
    # y is cut elsewhere and lies on other workers, and the weights are on the client.
    labels = spread(client, y, cuts=[0, 500, 501, 501, 1400, 1500], first=1)
    model.fit(spread(client, frame, n_workers), labels, weight, eval_set=[held_out, tuple(lazy)])
    assert_same_fit(model, expected)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (regressor(loss="quantile", quantile=[0.1, 0.9]), Y),
        (regressor(max_depth=7, max_leaves=40, colsample_bynode=0.5), np.c_[Y, -Y]),
        (GBDTClassifier(device="cpu", max_depth=2, learning_rate=0.9, early_stopping_rounds=2), Y > 0),
        (GBDTIntervalRegressor(**QUICK | {"n_estimators": 2, "max_depth": 2}), Y),
        (RandomForestClassifier(n_estimators=3, max_depth=5, device="cpu"), LABELS),
    ],
    ids=["quantiles", "outputs", "automatic", "intervals", "forest"],
)
def test_every_estimator(client, model, y):
    assert_same_fit(clone(model).fit(spread(client, X), spread(client, y)), clone(model).fit(X, y))


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival(client, loss):
    X, y, _ = make_times(1500)
    if loss == "aft":  # frames, with a category that gets target statistics
        X, y = pd.DataFrame(X).assign(level=np.round(60 * X[:, 0]).astype(str)), pd.DataFrame(at_visits(y))
    model = automatic(loss=loss, learning_rate=0.8, max_depth=2, early_stopping_rounds=2, cv=2, effort="fast")
    expected, lazy = clone(model).fit(X, y), spread(client, X)
    assert_same_survival(model.fit(lazy, spread(client, y, cuts=[0, 900, 1500])), expected)
    assert_array_equal(
        model.predict_survival(lazy, [0.5, 2]).compute(), expected.predict_survival(X, [0.5, 2])
    )
    assert_array_equal(model.predict_time(lazy).compute(), expected.predict_time(X))
    assert model.score(lazy, spread(client, y)) == expected.score(X, y)


def test_a_distribution(client):
    model = GBDTDistributionRegressor(n_estimators=3, learning_rate=0.8, max_depth=2, cv=2, device="cpu")
    expected = clone(model).fit(X, Y)
    assert_same_fit(model.fit(spread(client, X), spread(client, Y)), expected)
    assert_array_equal(model.predict_parameters(X), expected.predict_parameters(X))


@pytest.mark.parametrize("given", [False, True])
def test_related_rows_stay_together(client, given):
    frame, y, customer = customers(250, with_id=True)
    model = GBDTClassifier(learning_rate=0.5, max_depth=2, splitter="best", device="cpu")
    expected = clone(model).fit(frame, y, groups=customer if given else None)
    groups = spread(client, customer) if given else None
    assert_same_fit(model.fit(spread(client, frame), spread(client, y), groups=groups), expected)


def test_arrays_in_blocks_of_columns_datasets_and_warm_start(client):
    lazy = da.from_array(X, chunks=(400, 4)), da.from_array(Y, chunks=999)
    model = regressor(n_estimators=2, warm_start=True).fit(*lazy, offset=lazy[1] / 2)
    model.set_params(n_estimators=4).fit(Dataset(*lazy, offset=Y / 2))
    assert_same_forest(model, regressor().fit(X, Y, offset=Y / 2))


def test_columns_of_a_filtered_parquet_file(client, tmp_path):
    frame, y, _ = messy_frame()
    dd.from_pandas(frame.assign(y=y), 4).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy = lazy[lazy["y"] > 1]
    model = regressor().fit(lazy.drop(columns="y"), lazy["y"])
    assert_same_forest(model, regressor().fit(frame[y > 1], y[y > 1]))
    assert_array_equal(lazy.assign(p=model.predict(lazy)).compute()["p"], model.predict(frame[y > 1]))


def test_columns_of_a_shuffled_frame_stay_paired(client):
    frame = pd.DataFrame({"x": np.arange(3000) % 97, "key": np.arange(3000) % 89})
    lazy = dd.from_pandas(frame.assign(y=frame["x"] > 40), 12).shuffle(on="key")
    model = classifier().fit(lazy[["x"]], lazy["y"])
    assert_same_forest(model, classifier().fit(frame[["x"]], frame["x"] > 40))


def test_sparse_blocks(client):
    sparse = np.where(X > 1.7, X, 0)
    lazy = da.from_array(sparse, chunks=(400, 6)).map_blocks(scipy.sparse.csr_matrix)
    model = regressor().fit(lazy, Y)
    assert_same_forest(model, regressor().fit(sparse, Y))
    assert_array_equal(model.predict(lazy).compute(), model.predict(sparse))


def test_ranking(client):
    grades, qid = np.digitize(Y, [-1, 1, 2]), np.searchsorted(np.r_[3, 20:1500:20], np.arange(1500), "right")
    qid, model = (qid * 7 % 101).astype(str), GBDTRanker(**QUICK)
    expected = clone(model).fit(X, grades, qid=qid, eval_set=[(X, grades)], eval_qid=[qid])
    lazy, lazy_qid = (spread(client, X), spread(client, grades)), spread(client, qid)
    assert_same_fit(model.fit(*lazy, qid=lazy_qid, eval_set=[lazy], eval_qid=[lazy_qid]), expected)
    with pytest.raises(ValueError, match="Each query must lie within one partition"):
        model.fit(*lazy, qid=np.roll(qid, 1))


def test_predictions_are_lazy_and_keep_the_partitions(client):
    frame = pd.DataFrame(X, index=np.arange(1500) * 2).add_prefix("x")
    model, lazy = classifier().fit(frame, LABELS), spread(client, frame)
    arrays = dd.from_pandas(frame, 6).to_dask_array(), da.from_array(X, chunks=(250, 4))
    for name, collection in itertools.product(["predict", "predict_proba", "apply"], [lazy, *arrays]):
        result = getattr(model, name)(collection)
        assert result.npartitions == 6
        assert_array_equal(result.compute(), getattr(model, name)(frame))
    assert model.score(lazy, LABELS) == model.score(frame, LABELS)
    with pytest.raises(ValueError, match="missing: 'x0'"):
        model.predict(lazy.drop(columns="x0"))
    model.predict(da.from_array(X).map_blocks(lambda block: 1 / 0, meta=X[:0]))  # nothing is computed


def test_predictions_with_offsets_and_several_labels(client):
    model, array = regressor().fit(X, Y), da.from_array(X, chunks=(400, 6))
    frame, expected = dd.from_pandas(pd.DataFrame(X), 3), model.predict(X, offset=X[:, 0] > 0)
    lazy = [model.predict(array, offset=X[:, 0] > 0), model.predict(frame, offset=frame[0] > 0)]
    model.fit(X, -Y)  # which changes nothing that was asked for before
    for result in lazy:
        assert_array_equal(result.compute(), expected)
    forest = RandomForestClassifier(n_estimators=2, max_depth=3, device="cpu").fit(X, np.c_[Y > 0, Y > 1])
    assert_array_equal(dask.compute(*forest.predict_proba(array)), forest.predict_proba(X))


def test_callbacks_run_on_the_client(client):
    seen, models = [], []

    def callback(state):
        seen.append((state.iteration, len(state.evals_result["validation_0"]["squared_error"])))
        models.append(state.model())
        return state.iteration == 2

    model = regressor(n_estimators=9, callbacks=[callback]).fit(spread(client, X), Y, eval_set=[(X, Y)])
    assert seen == [(0, 1), (1, 2), (2, 3)]
    assert_same_forest(model, regressor(n_estimators=3).fit(X, Y))
    assert_same_forest(models[1], regressor(n_estimators=2).fit(X, Y))


def test_two_fits_at_once_on_workers_with_one_thread(client):
    jobs = [(spread(client, X, first=k), (-1) ** k * Y) for k in range(2)]
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda job: regressor(n_estimators=10).fit(*job), jobs))
    for model, (_, y) in zip(models, jobs, strict=True):
        assert_same_forest(model, regressor(n_estimators=10).fit(X, y))


def test_an_error_on_one_worker_surfaces_as_itself(client):
    def loss(y, raw):
        if (y == Y[1]).any():
            raise ZeroDivisionError("on one worker")
        return raw - y, np.ones_like(y)

    lazy = spread(client, X)
    with pytest.raises(ZeroDivisionError, match="on one worker"):
        regressor(loss=loss).fit(lazy, Y)
    with pytest.raises(ZeroDivisionError):
        regressor().fit(lazy, da.from_array(Y).map_blocks(lambda block: 1 / 0, meta=Y[:0]))
    with pytest.raises(ValueError, match="y contains NaN or missing values, in 1 places"):
        regressor().fit(lazy, np.where(np.arange(1500) == 1499, np.nan, Y))
    with pytest.raises(ValueError, match="1500 and 1499 rows"):
        regressor().fit(lazy, spread(client, Y[1:]))
    with pytest.raises(ValueError, match="X is empty"):
        regressor().fit(lazy[lazy[:, 0] > 99], Y[:0])


@pytest.mark.parametrize("n_workers", [1, 3])
def test_ctrl_c_ends_the_shards(client, n_workers):
    def interrupt():
        while sum(client.run(lambda: len(transport.OPEN)).values()) < n_workers:
            time.sleep(0.05)
        signal.raise_signal(signal.SIGINT)

    lazy, model = spread(client, X, n_workers), regressor(n_estimators=10**6)
    # Python drops an interrupt that lands in a collector's callback, and Hypothesis leaves one behind.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(lazy, Y)
    gc.callbacks[:] = callbacks
    assert not hasattr(model, "forest_")


def test_collectives_of_any_number_of_shards(client):
    def shard(rank, addresses):
        worker = get_worker()
        secede()
        comm = transport.WorkerCommunicator(worker, f"of {len(addresses)}", rank, addresses)
        with comm.opened():
            return comm.gather(rank), [comm.add(np.arange(n)[:, None] << rank) for n in (2, 50_001)]

    client.run(lambda dask_worker: transport.listen_on(dask_worker))
    for size in (2, 4, 5, 7):
        addresses = (list(client.nthreads()) * 3)[:size]
        futures = [client.submit(shard, rank, addresses, workers=a) for rank, a in enumerate(addresses)]
        for ranks, sums in client.gather(futures):
            assert ranks == list(range(size))
            for total in sums:
                assert_array_equal(total, np.arange(len(total))[:, None] * (2**size - 1))


def kill_at(client, place, round_number, rounds):
    """A callback that ends the process of one of the cluster's workers."""
    victim = sorted(client.nthreads())[place]

    def callback(state):
        rounds.append(state.iteration)
        if len(rounds) == round_number + 1:
            client.run(lambda: threading.Timer(0.02, os._exit, [1]).start(), workers=[victim])

    return callback


@pytest.mark.parametrize("victim", [0, 1], ids=["first", "other"])
def test_a_fit_outlives_a_worker(client, victim):
    model, rounds = classifier(n_estimators=16, subsample=0.8), []
    expected = clone(model).fit(X, LABELS, eval_set=[(X, LABELS)])
    lazy, before = (spread(client, X), spread(client, LABELS, first=1)), set(client.nthreads())
    model.set_params(callbacks=[kill_at(client, victim, 8, rounds)]).fit(*lazy, eval_set=[lazy])
    assert before - set(client.nthreads())
    assert_same_fit(model, expected)
    assert sorted(set(rounds)) == list(range(16)) and len(rounds) <= 17  # it did not start over


def test_partitions_that_come_back_in_another_order_end_the_fit(client):
    lazy = spread(client, X).map_blocks(lambda block: np.random.default_rng().permutation(block), meta=X[:0])
    with pytest.raises(RuntimeError, match="other rows, or reordered"):
        regressor(n_estimators=999, callbacks=[kill_at(client, 1, 1, [])]).fit(lazy, Y)


def test_partitions_that_cannot_be_recomputed_end_the_fit(client):
    futures = [client.scatter(X[k::2], workers=a) for k, a in enumerate(sorted(client.nthreads())[:2])]
    lazy = da.concatenate([da.from_delayed(future, (750, 6), float) for future in futures])
    with pytest.raises(RuntimeError, match="cannot be recomputed"):
        regressor(n_estimators=999, callbacks=[kill_at(client, 0, 1, [])]).fit(lazy, Y)


def test_a_forecast_and_its_intervals(client):
    days = pd.date_range("2020-01-01", periods=500, freq="2D", tz="Europe/Berlin")
    frame = pd.DataFrame({"day": days.append([days, days]), "shop": [f"s{k // 25}" for k in range(1500)]})
    y = Y + 3 * np.cos(frame.day.dt.day_of_year.to_numpy() / 58)
    expected = GBDTIntervalRegressor(effort="fast", max_depth=1, early_stopping_rounds=1, cv=2, n_jobs=1).fit(
        frame, y
    )
    model = clone(expected).fit(spread(client, frame), spread(client, y))
    later = frame.assign(day=frame.day + pd.Timedelta(days=500))
    assert "latest rows" in model.summary().held_out
    assert_array_equal(model.predict_interval(later), expected.predict_interval(later))
