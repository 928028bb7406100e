"""scikit-learn's callback API and metadata auto-requests."""

import numpy as np
import pytest
import sklearn
from oracles import make_raw_table
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from steepest import MiniBatchKMeans, SGDClassifier, SGDRegressor

X, Y = make_raw_table("log_loss", 200, 4)
BATCH_DESCENT = {"batch_size": "full", "max_iter": 6, "tol": None}


class Recorder(FitCallback):
    def __init__(self, stop_after=None):
        self.events, self.predictions, self.stop_after = [], [], stop_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        self.predictions.append(fitted_estimator.predict(X))
        return len(self.predictions) == self.stop_after


@pytest.mark.parametrize(
    "model",
    [SGDRegressor(**BATCH_DESCENT), SGDClassifier("log_loss"), MiniBatchKMeans(3, random_state=0)],
)
def test_hooks_surround_the_fit_and_each_epoch(model):
    model.set_callbacks(recorder := Recorder()).fit(X, Y)
    epochs = ["begin epoch", "end epoch"] * (len(model.history_) - 1)
    assert recorder.events == ["setup", "begin fit", *epochs, "end fit", "teardown"]
    for predictions in recorder.predictions[-2:]:
        np.testing.assert_allclose(predictions, model.predict(X))


@pytest.mark.parametrize("model", [SGDRegressor(), MiniBatchKMeans(3)])
def test_hooks_surround_partial_fit(model):
    model.set_callbacks(recorder := Recorder()).partial_fit(X, Y)
    assert recorder.events == ["setup", "begin partial_fit", "end partial_fit", "teardown"]


def test_hook_can_stop_the_fit():
    assert SGDRegressor(**BATCH_DESCENT).set_callbacks(Recorder(2)).fit(X, Y).n_iter_ == 2


def test_teardown_runs_when_the_fit_raises():
    model = SGDRegressor().set_callbacks(recorder := Recorder())
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, callback=lambda epoch: 1 / 0)
    assert recorder.events[-1] == "teardown"
    assert not hasattr(model, "coef_")


def test_progress_bar_propagates_through_a_pipeline(capsys):
    make_pipeline(StandardScaler(), SGDClassifier()).set_callbacks(ProgressBar()).fit(X, Y)
    assert "SGDClassifier" in capsys.readouterr().out


def test_validation_set_is_routed_to_the_estimator_and_to_a_scoring_monitor():
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        model = SGDRegressor(**BATCH_DESCENT).set_callbacks(monitor)
        pipeline = make_pipeline(StandardScaler(), model).set_params(transform_input=["X_val"])
        pipeline.fit(X[:150], Y[:150], X_val=X[150:], y_val=Y[150:])
    expected = r2_score(Y[150:], pipeline.predict(X[150:]))
    assert model.history_.validation_score[-1] == pytest.approx(expected)
    scores = [
        entry["r2"] for entry in monitor.get_logs().val_scores if entry["task_name"] == "epoch"
    ]
    np.testing.assert_allclose(scores, model.history_.validation_score[1:])


@pytest.mark.parametrize("method", ["fit_predict", "fit_transform"])
def test_kmeans_composite_methods_accept_a_callback(method):
    model, epochs = MiniBatchKMeans(2, random_state=0), []
    getattr(model, method)(X, callback=epochs.append)
    assert len(epochs) == model.n_steps_
