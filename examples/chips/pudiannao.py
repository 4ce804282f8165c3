"""PuDianNao's work: six classical methods on scikit-learn's digits, checked against scikit-learn.

The core has no sort and no loop of unknown length, so each method is dots, minima and scans.
Its dots round their operands to bf16, in which the pixels (0 to 16) are exact.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets, linear_model, naive_bayes, neighbors, svm, tree

import systolite

NEIGHBOURS, LLOYD_STEPS, SVM_STEPS, SVM_PENALTY = 3, 5, 20, 10


class Digits(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray


def digits(size: int) -> Digits:
    """``size`` images to fit, and a quarter as many others to predict."""
    x, y = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    fit, test = order[:size], order[size : size + size // 4]
    return Digits(x[fit], y[fit], x[test], y[test])


def fine_dot(exact: Array, other: Array) -> Array:
    """Keeps 16 bits of ``other``: a second pass takes what bf16 rounded away."""
    return jnp.dot(exact, other, precision=("default", "high"))


def nearest_neighbours(data: Digits, jit: Callable) -> np.ndarray:
    """There is nothing to fit. The core predicts."""

    def predict(x: Array, y: Array, test: Array) -> tuple[Array, Array]:
        squares = (test**2).sum(1)[:, None] - 2 * test @ x.T + (x**2).sum(1)
        # Distance, index and label make one key, so the next neighbour is the least larger key.
        keys = squares.astype(int) << 15 | jnp.arange(len(x)) << 4 | y
        found = [keys.min(1)]
        while len(found) < NEIGHBOURS:
            found.append(jnp.where(keys > found[-1][:, None], keys, 2**31 - 1).min(1))
        votes = sum(jax.nn.one_hot(key & 15, 10) for key in found)
        return jnp.stack(found, 1) >> 15, votes.argmax(1)

    squares, labels = jit(predict)(data.x, data.y, data.test_x)
    reference = neighbors.KNeighborsClassifier(NEIGHBOURS).fit(data.x, data.y)
    distances, _ = reference.kneighbors(data.test_x, NEIGHBOURS + 1)
    assert_allclose(squares, distances[:, :-1] ** 2)
    untied = distances[:, -2] < distances[:, -1]  # A tie for the last place may go either way.
    assert_array_equal(labels[untied], reference.predict(data.test_x)[untied])
    return labels


def k_means(data: Digits, jit: Callable) -> np.ndarray:
    """The core fits and predicts. Cluster ``n`` starts at the first image of the digit ``n``."""

    def nearest(x: Array, centres: Array) -> Array:
        return ((centres**2).sum(1) - 2 * fine_dot(x, centres.T)).argmin(1)

    def fit_and_predict(x: Array, first: Array, test: Array) -> tuple[Array, Array]:
        def step(centres: Array, _: None) -> tuple[Array, None]:
            members = jax.nn.one_hot(nearest(x, centres), 10).T
            return members @ x / jnp.maximum(members.sum(1, keepdims=True), 1), None

        centres, _ = lax.scan(step, first, length=LLOYD_STEPS)
        return centres, nearest(test, centres)

    first = data.x[np.unique(data.y, return_index=True)[1]]
    centres, labels = jit(fit_and_predict)(data.x, first, data.test_x)
    reference = cluster.KMeans(10, init=first, max_iter=LLOYD_STEPS, tol=0).fit(data.x)
    assert_allclose(centres, reference.cluster_centers_, atol=1e-4)
    assert_array_equal(labels, reference.predict(data.test_x))
    return labels


def linear_regression(data: Digits, jit: Callable) -> np.ndarray:
    """The core fits one-hot labels and predicts. Some pixels are always 0, so it needs a ridge."""

    def eliminate(system: Array, _: None) -> tuple[Array, None]:
        """A step of Gauss-Jordan. Rows and columns move along, to put the next pivot first."""
        row = system[:1, 1:] / system[0, 0]
        rest = system[1:, 1:] - system[1:, :1] * row
        return jnp.pad(jnp.vstack([rest, row]), ((0, 0), (0, 1))), None

    def fit_and_predict(x: Array, y: Array, test: Array) -> Array:
        normal = jnp.hstack([x.T @ x + jnp.eye(64), x.T @ jax.nn.one_hot(y, 10)])
        solved, _ = lax.scan(eliminate, normal, length=64)
        return fine_dot(test, solved[:, :10])

    scores = jit(fit_and_predict)(data.x, data.y, data.test_x)
    reference = linear_model.Ridge(1, fit_intercept=False).fit(data.x, np.eye(10)[data.y])
    assert_allclose(scores, reference.predict(data.test_x), atol=1e-3)
    return scores.argmax(1)


def support_vector_machine(data: Digits, jit: Callable) -> np.ndarray:
    """The core fits and predicts: each digit against the rest, by Nesterov's gradient steps."""
    c = SVM_PENALTY / len(data.x)
    curvature = 1 + 2 * SVM_PENALTY  # About the greatest, for pixels that are scaled as below.
    momentum = (curvature**0.5 - 1) / (curvature**0.5 + 1)

    def features(images: Any) -> Array:
        """Centred, still exact in bf16, and with a 1 for the intercept."""
        return jnp.pad((images - data.x.mean(0).round()) / 16, ((0, 0), (0, 1)), constant_values=1)

    def fit_and_predict(x: Array, y: Array, test: Array) -> Array:
        x, signs = features(x), 2 * jax.nn.one_hot(y, 10) - 1

        def loss(w: Array) -> Array:
            return (w**2).sum() / 2 + c * (jax.nn.relu(1 - signs * (x @ w)) ** 2).sum()

        def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            w, ahead = state
            new = ahead - jax.grad(loss)(ahead) / curvature
            return (new, new + momentum * (new - w)), None

        (w, _), _ = lax.scan(step, (jnp.zeros((65, 10)),) * 2, length=SVM_STEPS)
        return features(test) @ w

    scores = jit(fit_and_predict)(data.x, data.y, data.test_x)
    reference = svm.LinearSVC(C=c, fit_intercept=False).fit(features(data.x), data.y)
    assert_allclose(scores, reference.decision_function(features(data.test_x)), atol=0.02)
    return scores.argmax(1)


def multinomial_bayes(data: Digits, jit: Callable) -> np.ndarray:
    """The core fits and predicts. A pixel's value is taken as a count."""

    def fit_and_predict(x: Array, y: Array, test: Array) -> Array:
        members = jax.nn.one_hot(y, 10)
        counts = x.T @ members + 1
        return fine_dot(test, jnp.log(counts / counts.sum(0))) + jnp.log(members.mean(0))

    scores = jit(fit_and_predict)(data.x, data.y, data.test_x)
    reference = naive_bayes.MultinomialNB().fit(data.x, data.y)
    assert_allclose(scores, reference.predict_joint_log_proba(data.test_x), rtol=1e-5)
    return scores.argmax(1)


def decision_tree(data: Digits, jit: Callable) -> np.ndarray:
    """scikit-learn fits, on the host. The core predicts, by asking every question at once."""

    def predict(test: Array, pixels: Array, limits: Array, paths: Array, labels: Array) -> Array:
        answers = jnp.where(test @ pixels > limits, 1.0, -1.0)
        return jnp.where(answers @ paths == abs(paths).sum(0), labels, 0).max(1)

    reference = tree.DecisionTreeClassifier(random_state=0).fit(data.x, data.y)
    nodes = reference.tree_
    forks, leaves = np.flatnonzero(nodes.children_left >= 0), nodes.children_left < 0
    paths = np.zeros((nodes.node_count,) * 2)  # The answer at each fork that leads to each node.
    for fork in forks:
        for child, answer in ((nodes.children_left[fork], -1), (nodes.children_right[fork], 1)):
            paths[:, child] = paths[:, fork]
            paths[fork, child] = answer
    labels = jit(predict)(
        data.test_x,
        np.eye(64)[:, nodes.feature[forks]],
        nodes.threshold[forks],
        paths[forks][:, leaves],
        nodes.value[leaves, 0].argmax(1),
    )
    assert_array_equal(labels, reference.predict(data.test_x))
    return labels


METHODS = {
    "k-nearest neighbours": nearest_neighbours,
    "k-means": k_means,
    "linear regression": linear_regression,
    "SVM": support_vector_machine,
    "naive Bayes": multinomial_bayes,
    "decision tree": decision_tree,
}


def run(method: str, backend: str, size: int = 768) -> tuple[float, int]:
    """Checks a method, and gives its accuracy on the held-out images and its cycles."""
    data, made = digits(size), []

    def jit(function: Callable) -> Callable:
        made.append(systolite.jit(function, backend=backend))
        return made[-1]

    labels = METHODS[method](data, jit)
    return np.mean(labels == data.test_y), sum(each.last_run.cycles for each in made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("rtl", "model"), default="rtl")
    backend = parser.parse_args().backend
    for method in METHODS:
        accuracy, cycles = run(method, backend)
        print(f"{method}: agrees with scikit-learn, {accuracy:.1%} right,", end=" ")
        print(f"{cycles:,} cycles ({backend})", flush=True)


if __name__ == "__main__":
    main()
