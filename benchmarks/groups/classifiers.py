"""Many classes on embeddings and on text: the time to the same objective, at scikit-learn's C=1.

A peer's run takes up to half a minute, so its tolerances start near the one that it needs.
scikit-learn's slowest solvers are omitted: sag and saga on the embeddings, lbfgs on the text, and
newton-cholesky, which cannot hold these Hessians.
"""

from functools import partial

from joblib import cpu_count
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks.comparison import compare_time_to_objective
from benchmarks.groups.linear import LinearProblem
from benchmarks.peers import build_estimator_job, create_remote_job, is_available, send_arrays

OBJECTIVE_RTOL, MAX_RETIMED_SECONDS = 1e-4, 8


def list_local_jobs(problem, estimator_class, tolerances, **parameters):
    models = (estimator_class(tol=tol, max_iter=500, **parameters) for tol in tolerances)
    return [partial(model.fit, problem.X, problem.y) for model in models]


def list_remote_jobs(problem, class_name, iteration_limits, **parameters):
    send_arrays(problem.X, problem.y)
    create_job = partial(create_remote_job, build_estimator_job, class_name, **parameters)
    return [create_job(max_iter=limit) for limit in iteration_limits]


def list_softmax_jobs(problem, **solver_tolerances):
    list_jobs = partial(list_local_jobs, problem, LogisticRegression, alpha=1, random_state=0)
    return {
        f"scikit-learn {solver}": list_jobs(tolerances, solver=solver)
        for solver, tolerances in solver_tolerances.items()
    }


def select_embedding_peers(problem):
    peers = {}
    if is_available("intelex"):  # its `tol` stops it far beyond the target
        name = "sklearnex.linear_model:LogisticRegression"
        peers["intelex lbfgs"] = list_remote_jobs(problem, name, [75, 90, 200])
    return peers | list_softmax_jobs(problem, **{"newton-cg": [2e-4], "lbfgs": [5e-5]})


def select_document_peers(problem):
    tolerances = [1e-2, 5e-3, 2e-3]
    peers = list_softmax_jobs(problem, sag=tolerances, saga=tolerances, **{"newton-cg": [1e-3]})
    if is_available("Snap ML"):  # it fits one class against the rest, so it cannot converge
        parameters = {"regularizer": 1, "fit_intercept": True, "n_jobs": cpu_count()}
        name = "snapml:LogisticRegression"
        peers["Snap ML"] = list_remote_jobs(problem, name, [1000], **parameters)
    return peers


def select_hinge_peers(problem):
    return {"liblinear": list_local_jobs(problem, LinearSVC, [0.1, 0.03, 0.01], random_state=0)}


def benchmark_classifier(make_data, loss, select_peers, goal):
    X, y = make_data()
    problem = LinearProblem(X, y, loss, 1 / len(y))
    yield problem.fit
    optimum = problem.compute_objective(problem.fit(tol=1e-6))
    arguments = problem.compute_objective, optimum, OBJECTIVE_RTOL, goal
    peers = select_peers(problem)
    yield compare_time_to_objective(problem.fit, peers, *arguments, 2, MAX_RETIMED_SECONDS)


def list_problems(data):
    """Map each case's name to its data factory, loss, selector of peers and goal."""
    embeddings = partial(data.make_embeddings, 50_000, 768, 100)
    documents = partial(data.make_labelled_documents, 60_000, 100_000, 20)
    return {
        "Softmax, 50k x 768, 100 classes": (embeddings, "log_loss", select_embedding_peers, 8),
        "Sparse softmax, 60k x 100k, 20 classes": (documents, "log_loss", select_document_peers, 4),
        "Sparse squared hinge, 60k x 100k, 20 classes": (
            documents,
            "squared_hinge",
            select_hinge_peers,
            3,
        ),
    }


def list_cases(data):
    for name, arguments in list_problems(data).items():
        yield name, partial(benchmark_classifier, *arguments)
