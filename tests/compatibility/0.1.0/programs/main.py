"""Uses all of release 0.1.0's Python package but troupe.keras, which needs TensorFlow."""

import sys
from pathlib import Path

import numpy as np
import troupe

GRAPH, KERAS = "graph_job/model.pbtxt", Path("keras_job/model")
X, Y = np.ones((2, 4), np.float32), np.ones((2, 1), np.float32)
# A GraphDef of one NoOp called "extra".
EXTRA = b"\n\r\n\x05extra\x12\x04NoOp"


def fails(code, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except troupe.Error as error:
        assert error.code == code and str(error) == f"{code}: {error.message}", error
    else:
        raise AssertionError(f"expected {code}")


def use_callables(session):
    token = troupe.CancellationToken()
    with session.make_callable(feed=["x", "y"], fetch=["loss"], target=["train"]) as step:
        assert isinstance(step, troupe.Callable) and step.handle != 0
        assert step.parameters[0] == troupe.TensorSpec(name="x", dtype="float32", shape=(None, 4))
        assert [spec.name for spec in step.results] == ["loss"]
        (loss,) = step(X, Y, timeout=60, cancellation=token)
        assert loss >= 0
        with troupe.Session() as elsewhere:
            assert elsewhere.restore(snapshot=step.snapshot(variables=True))(X, Y)[0] >= 0
        token.cancel()
        assert token.cancelled
        fails("CANCELLED", step, X, Y, cancellation=token)
        step.release()
        assert step.handle == 0


def use_a_session():
    session = troupe.Session(
        model=GRAPH,
        cluster="local://2",
        threads=1,
        tags=(),
        allow_soft_placement=True,
        shared_containers=(),
        optimize=False,
        force_actors=True,
        replicas=1,
    )
    assert len(session.devices) == 2
    session.extend(graph_def=EXTRA)
    session.run(target=["init", "extra"])
    use_callables(session)
    (mean,) = session.run(fetch="mean", feed={"x": X}, target=(), timeout=60, cancellation=None)
    assert mean.tolist() == [1, 1, 1, 1]
    with session.partial_run(feed=["x", "y"], fetch=["mean", "rows"], target=()) as run:
        assert isinstance(run, troupe.PartialRun)
        assert run.run(fetch="mean", feed={"x": 2 * X}, timeout=60, cancellation=None)[0][0] == 2
        run.abandon()
    session.save_checkpoint(prefix=Path("python/saved"))
    session.run(target="init")
    session.restore_checkpoint(prefix="python/saved")
    assert session.run("seen_total") == (4,)
    fails("NOT_FOUND", session.run, "nowhere")
    session.close()


def use_a_signature():
    with troupe.Session(KERAS, tags="serve") as session:
        spec = session.signatures["serving_default"]
        assert isinstance(spec, troupe.SignatureSpec)
        with session.signature(name="serving_default") as serve:
            assert isinstance(serve, troupe.Signature) and (serve.inputs, serve.outputs) == spec
            called = serve(x=X, timeout=60, cancellation=None)
            ran = serve.run(inputs={"x": X}, timeout=60, cancellation=None)
            assert called["output_0"].tolist() == ran["output_0"].tolist()


def use_a_cluster(address):
    assert troupe.Cluster(cluster="local://1", threads=1, memory_limit=1 << 20).is_client
    cluster = troupe.Cluster(address)
    fails("FAILED_PRECONDITION", cluster.serve)
    with troupe.Session(GRAPH, cluster, shared_containers=[""]) as session:
        session.run(target="init")
        session.make_callable("x", "mean").publish(name="mean")
        status = session.cluster.status()
        assert isinstance(status, troupe.ClusterStatus) and status.published == ["mean"]
        assert isinstance(status.workers[0], troupe.WorkerStatus) and status.workers[0].state == "READY"
        assert cluster.attach(name="mean")(X)[0][0] == 1
        cluster.unpublish(name="mean")
        cluster.reset(containers=[""])
        fails("FAILED_PRECONDITION", session.run, "w/read")


def use_jobs(address):
    path = "graph_job/job.textproto"
    script = troupe.Jobs("slurm://batch", threads=3).batch_script(path=path, sbatch={"time": 5}, program="it")
    assert "--time=5" in script and "--cpus-per-task=3" in script and "troupe=it" in script
    jobs = troupe.jobs.Jobs(cluster=address)
    lines = []
    job = jobs.submit(path=path, max_restarts=1, sbatch=None, program=None)
    job = jobs.wait(job=job, timeout=100, progress=False, on_log=lines.append)
    assert isinstance(job, troupe.JobInfo) and (job.state, job.step) == ("SUCCEEDED", 14)
    assert job.evaluate["tally"] == 14 and job.train["loss"] > 0
    assert jobs.list() == [jobs.get(job=job.id)] and lines[0] in jobs.logs(job=job)
    fails("FAILED_PRECONDITION", jobs.cancel, job=job)


assert troupe.__version__
use_a_session()
use_a_signature()
use_a_cluster(sys.argv[1])
use_jobs(sys.argv[1])
troupe.Cluster(sys.argv[1]).shut_down()
