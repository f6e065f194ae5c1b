"""One session, called from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from onnxruntime import InferenceSession

import ir2onnx
from tests.support.front import COUNTER, X, Y, bundle, saved


@pytest.fixture
def before_each_run(monkeypatch):
    def install(action):
        run = InferenceSession.run
        monkeypatch.setattr(InferenceSession, "run", lambda *words: (action(), run(*words))[1])

    return install


def test_calls_without_states_overlap_and_keep_their_own_results(before_each_run):
    model = ir2onnx.load(bundle(), threads=1)
    before_each_run(threading.Barrier(4, timeout=30).wait)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda factor: model(X * factor)["y"].tolist(), range(40)))
    assert results == [(Y * factor).tolist() for factor in range(40)]


def test_calls_with_states_take_turns(before_each_run):
    model = ir2onnx.load(saved("m.mil", COUNTER), threads=1)
    before_each_run(lambda: threading.Event().wait(0.001))
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: model([1, 1])["y"][0] / 2, range(40)))
    assert sorted(totals) == list(range(1, 41))


def test_closing_waits_for_a_running_call(before_each_run):
    model, started, finish = ir2onnx.load(bundle()), threading.Event(), threading.Event()
    before_each_run(lambda: (started.set(), finish.wait(30)))
    with ThreadPoolExecutor(2) as pool:
        call = pool.submit(model, X)
        assert started.wait(30)
        assert not wait([pool.submit(model.close)], 0.05).done
        finish.set()
    assert call.result()["y"].tolist() == Y.tolist()
    with pytest.raises(ir2onnx.Error, match="closed"):
        model(X)
