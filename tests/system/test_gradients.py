"""Gradients from Python, on a standing cluster and of a saved model."""

import numpy as np
import pytest
from built_package import LINE, fails
from built_package import package as troupe
from processes import ROOT
from text_graphs import dtype, graph, node

FASHION = ROOT / "examples" / "fashion" / "model"


def test_a_step_that_is_built_on_a_gradient_trains(cluster):
    with troupe.Session(LINE, cluster=cluster.address) as session:
        slope = session.add_gradients("loss", "variable", prefix="slopes").of["variable"]
        session.extend(
            graph(
                node("descend", "ResourceApplyGradientDescent", "variable", "rate", slope, T=dtype("FLOAT"))
            )
        )
        session.run(target="init")
        for _ in range(20):
            session.run(feed={"x": [1, 2, 3], "y": [3, 6, 9]}, target="descend")
        assert session.run("slope")[0] == pytest.approx(3)
        fails("INVALID_ARGUMENT", "'slopes' is taken", session.add_gradients, "loss", prefix="slopes")
        fails("NOT_FOUND", "lose", session.add_gradients, "lose")
        assert session.add_gradients("prediction", "y").of == {}


def weights_gradients(**options):
    random = np.random.default_rng(0)
    with troupe.Session(FASHION, **options) as session:
        inputs, outputs = session.tensor_names()
        gradients = session.add_gradients(outputs["output_0"])
        feed = {
            inputs["x"]: random.integers(256, size=(4, 28, 28, 1), dtype=np.uint8),
            gradients.seeds[0]: random.normal(size=(4, 10)),
        }
        fails("NOT_FOUND", "no signature 'other'", session.tensor_names, "other")
        return dict(zip(gradients.of, session.run(list(gradients.of.values()), feed), strict=True))


def test_a_split_model_has_the_gradients_of_a_whole_one():
    whole = weights_gradients()
    split = weights_gradients(cluster="local://3?split=3")
    assert whole and split.keys() == whole.keys()
    for name, gradient in whole.items():
        assert gradient.any()
        np.testing.assert_allclose(split[name], gradient, atol=1e-4 * np.abs(gradient).max())
