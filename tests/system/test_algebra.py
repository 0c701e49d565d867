"""What the factors of a matrix must satisfy, on matrices that are hard for the methods."""

import numpy as np
import pytest
from built_package import package
from drawn_graphs import DrawnGraph
from text_graphs import dtype, graph, node, placeholder

KINDS = {"DOUBLE": np.float64, "COMPLEX128": np.complex128}
SIZES = (2, 5, 17, 70)


def adjoint(matrices):
    return np.conj(np.swapaxes(matrices, -1, -2))


def hard_matrices(size, kind):
    random = np.random.default_rng(size)

    def draw(rows=size, columns=size):
        real, imaginary = random.standard_normal((2, rows, columns))
        return real if kind == "DOUBLE" else real + 1j * imaginary

    one, steps, unitary = np.eye(size), np.arange(size), np.linalg.qr(draw())[0]
    beside = np.eye(size, k=1)
    return np.array(
        [
            *(0 * one, one, np.ones_like(one), unitary, np.roll(one, 1, 0), beside, one + beside),
            *(draw(), draw() * 1e300, draw() * 1e-280, np.triu(draw()), draw(size, 2) @ draw(2, size)),
            unitary * 10.0**-steps @ adjoint(unitary),
            unitary * (1 + steps // 5) @ adjoint(unitary),
            1 / (1 + np.add.outer(steps, steps)),
            np.diag(abs(steps - size // 2)) + beside + beside.T,
        ],
        KINDS[kind],
    )


def factors(op, outputs, kind, batches, **attrs):
    """Yields each batch with its op's results. The matrices and output 0 are divided by their scale."""
    with package.Session(
        graph(placeholder("x", kind), node("y", op, "x", T=dtype(kind), **attrs))
    ) as session:
        for matrices in batches:
            values, *others = session.run([f"y:{i}" for i in range(outputs)], {"x": matrices})
            scale = abs(matrices).max((1, 2), keepdims=True).clip(1e-300)
            yield matrices / scale, values[:, None, :] / scale, *others


def assert_near(actual, expected):
    assert abs(actual - expected).max() < 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_singular_vectors_are_orthonormal_and_give_the_matrix_back(kind):
    squares = [hard_matrices(size, kind) for size in SIZES]
    batches = [*squares, squares[-1][:, :, :16], squares[-1][:, :20], squares[-1][:, :, :3]]
    for a, s, u, v in factors("Svd", 3, kind, batches):
        assert_near(u * s @ adjoint(v), a)
        assert (np.diff(s.real) <= 0).all()
        assert (s.real >= 0).all()
        for vectors in (u, v):
            assert_near(adjoint(vectors) @ vectors, np.eye(s.shape[-1]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_hermitian_matrix_has_orthonormal_eigenvectors(kind):
    batches = [a + adjoint(a) for a in (hard_matrices(size, kind) for size in SIZES)]
    for a, values, vectors in factors("SelfAdjointEigV2", 2, kind, batches):
        assert_near(a @ vectors, vectors * values)
        assert_near(adjoint(vectors) @ vectors, np.eye(a.shape[-1]))
        assert (np.diff(values.real) >= 0).all()


@pytest.mark.parametrize("kind", KINDS)
def test_any_matrix_has_eigenvectors(kind):
    batches = [hard_matrices(size, kind) for size in SIZES]
    for a, values, vectors in factors("Eig", 2, kind, batches, Tout=dtype("COMPLEX128")):
        assert_near(a @ vectors, vectors * values)
        assert_near(np.linalg.norm(vectors, axis=1), 1)


def test_the_work_space_counts_against_the_memory_limit():
    model = graph(placeholder("x", "DOUBLE"), node("y", "Svd", "x", T=dtype("DOUBLE"), compute_uv="b: false"))
    with package.Session(model, package.Cluster(memory_limit=2 << 20)) as session:
        assert_near(session.run(["y"], {"x": np.eye(20)})[0], 1)
        with pytest.raises(package.Error) as refusal:
            session.run(["y"], {"x": np.eye(400)})
    assert refusal.value.code == "RESOURCE_EXHAUSTED"


def test_replicas_give_the_results_of_one_machine():
    drawn = DrawnGraph(seed=0, size=2)

    def add(op, *operands, outputs=1, **attrs):
        name = drawn.add(op, *operands, T=dtype("FLOAT"), **attrs)
        return [f"{name}:{i}" for i in range(outputs)]

    (gram,) = add("BatchMatMulV2", "cube", "cube", adj_x="b: true")
    (square,) = add("AddV2", gram, np.eye(3))
    (row,) = add("ExpandDims", "matrix", 1)
    fetch = [
        *add("Svd", "cube", outputs=3),
        *add("Svd", "cube", compute_uv="b: false"),
        *add("Svd", "matrix", outputs=3),  # Here the batch is an axis of the matrix.
        *add("SelfAdjointEigV2", square, outputs=2),
        *add("Eig", square, compute_v="b: false", Tout=dtype("COMPLEX64")),
        *add("Lu", square, outputs=2),
        *add("MatrixSquareRoot", square),
        *add("MatrixSolveLs", square, gram, "regularizer"),
        *add("MatrixSolveLs", "matrix", "matrix", "regularizer"),
        *add("TridiagonalSolve", square, gram),
        *add("TridiagonalMatMul", row, row, row, square),
        *add("BandedTriangularSolve", np.ones((2, 3)), square),
    ]
    model = graph(*drawn.lines, placeholder("regularizer", "DOUBLE"))
    feeds = drawn.feeds | {"regularizer": np.float64(0.5)}
    with package.Session(model) as session:
        wanted = session.run(fetch, feeds)
    with package.Session(model, package.Cluster("local://3", threads=1), replicas=3) as session:
        for name, got, expected in zip(
            fetch, session.run([*fetch, drawn.values[-1].name], feeds)[:-1], wanted, strict=True
        ):
            np.testing.assert_allclose(got, expected, 1e-5, 1e-5, err_msg=name)
