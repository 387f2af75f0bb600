"""TensorFlow functions and Keras models as sources."""

import numpy as np
import pytest

import aotxla

pytestmark = pytest.mark.slow

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def test_a_function_with_variables_and_containers(tf):
    second, first, table = (
        tf.Variable(X + 1),
        tf.Variable(X.T.copy()),
        tf.constant(np.ones((2, 200), np.float32)),
    )

    @tf.function
    def f(inputs, unused, power):
        return {"y": (inputs["x"] * second) @ first @ table, "powers": [inputs["x"] ** power]}

    result = aotxla.compile(f, {"x": tf.TensorSpec((2, 3))}, X, 2)({"x": tf.constant(X)}, X, power=2)
    np.testing.assert_allclose(result["y"], f({"x": X}, X, 2)["y"], rtol=1e-6)
    np.testing.assert_allclose(result["powers"][0], X * X, rtol=1e-6)


def test_a_keras_model(tf):
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential(
        [
            layers.Input((3,)),
            layers.Dense(8, "relu"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Dense(2),
        ]
    )
    np.testing.assert_allclose(aotxla.compile(model, X)(X), model(X), rtol=1e-5, atol=1e-6)


def test_an_assignment_is_refused(tf):
    total = tf.Variable(X)
    with pytest.raises(aotxla.Error, match=r"assigns to a tf\.Variable"):
        aotxla.compile(tf.function(lambda x: total.assign_add(x) * 2), X)
