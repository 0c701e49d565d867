"""Choosing the workers' device, from every API and launcher."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from built_package import LINE, SAVED_MODEL, fails, output_of, package
from plugins import CPU_PLUGIN, FAKE_PLUGIN, fake_gpus, needs_cpu_plugin
from processes import BUILD, PROGRAM, Cluster, mpirun
from slurm import Slurm
from submitted import Job, job_file
from text_graphs import dtype, graph, node, placeholder, text_graph
from training import FLOAT, linear_model, variable, weights_of

pytestmark = needs_cpu_plugin

PLUGIN = f"pjrt:{CPU_PLUGIN}"
STAND_IN = "cpu (PJRT)"
MIB = 2**20


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch):
    for name in ("TROUPE_GPU_PLUGIN", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def name(task, kind="CPU"):
    return f"/job:worker/replica:0/task:{task}/device:{kind}:0"


def gpus(*numbers):
    return [f"Fake GPU {number} (PJRT)" for number in numbers]


def kinds(troupe, *flags, **options):
    return [worker["kind"] for worker in troupe.json("status", *flags, **options)["workers"]]


def kinds_in(session):
    return [worker.kind for worker in session.cluster.status().workers]


def assert_close_weights(first, second):
    np.testing.assert_allclose(
        *(np.frombuffer(weights_of(f), np.float32) for f in (first, second)), 1e-4, 1e-5
    )


def test_the_flag_outranks_the_cluster_string_and_its_variable(troupe):
    assert kinds(troupe) == kinds(troupe, "--device=cpu") == ["CPU"]
    assert kinds(troupe, "--device", PLUGIN) == [STAND_IN]
    assert kinds(troupe, f"--cluster=local://?split=2&device={PLUGIN}") == [STAND_IN] * 2
    preset = {"TROUPE_CLUSTER": f"local://3?device={PLUGIN}"}
    assert kinds(troupe, env=preset) == [STAND_IN] * 3
    assert kinds(troupe, "--device=cpu", env=preset) == ["CPU"] * 3


def test_a_plugins_path_may_be_typed_in_any_way(troupe, tmp_path):
    (tmp_path / "my plug&ins").mkdir()
    for link in ("my plug&ins/it's.so", "bare.so"):
        (tmp_path / link).symlink_to(CPU_PLUGIN)
    for path in ("bare.so", "./my plug&ins/it's.so", "~/bare.so", f"../{tmp_path.name}/bare.so"):
        assert kinds(troupe, f"--device=pjrt:{path}", env={"HOME": tmp_path}) == [STAND_IN]
    assert kinds(troupe, "--cluster=local://?device=pjrt:~/bare.so", env={"HOME": tmp_path}) == [STAND_IN]
    assert "cannot hold an '&'" in troupe.error("status", "--cluster=local://?device=pjrt:my plug&ins/a.so")
    assert "HOME is not set" in troupe.error("status", "--device=pjrt:~/bare.so", env={"HOME": ""})
    for choice in ("cuda", "pjrt:", CPU_PLUGIN):
        assert "use cpu, gpu or pjrt:PLUGIN.so" in troupe.error("status", f"--device={choice}")
    assert "twice" in troupe.error("status", "--cluster=local://?device=cpu&device=gpu")


def test_status_shows_each_devices_kind_and_memory(troupe):
    env = fake_gpus(1, memory=64 * MIB)
    (worker,) = troupe.json("status", "--device=gpu", env=env)["workers"]
    assert (worker["kind"], worker["is_accelerator"], worker["memory_bytes"]) == (*gpus(0), True, 64 * MIB)
    assert (worker["bytes_to_device"], worker["bytes_from_device"]) == (0, 0)
    assert re.search(r"Fake GPU 0 \(PJRT\) +64.0 MiB", troupe.run("status", "--device=gpu", env=env).stdout)

    (worker,) = package.Cluster(device=PLUGIN, memory_limit=8 * MIB).status().workers
    assert (worker.kind, worker.is_accelerator, worker.memory_bytes) == (STAND_IN, True, 8 * MIB)
    (worker,) = package.Cluster(memory_limit=8 * MIB).status().workers
    assert (worker.kind, worker.is_accelerator, worker.memory_bytes) == ("CPU", False, 8 * MIB)
    assert len(worker) == 9


def test_python_sessions_choose_a_device_or_demand_one():
    with package.Session(LINE, "local://2", device=PLUGIN) as session:
        assert session.devices == [name(0), name(1), name(0, "GPU"), name(1, "GPU")]
        session.run(target="init")
        assert session.run("loss", {"x": [1, 2], "y": [2, 4]}) == (10,)
        assert kinds_in(package.Session(LINE, session.cluster)) == [STAND_IN] * 2
        fails(
            "FAILED_PRECONDITION",
            "started with device=pjrt:",
            package.Session,
            LINE,
            session.cluster,
            device="cpu",
        )
    fails(
        "FAILED_PRECONDITION",
        "started with device=cpu",
        package.Session,
        LINE,
        package.Cluster(),
        device="gpu",
    )
    fails("INVALID_ARGUMENT", "is not a device", package.Session, LINE, device="tpu")


def test_c_programs_choose_by_the_target_and_list_the_gpus():
    assert output_of(BUILD / "bin/serve_model", SAVED_MODEL, f"local://?device={PLUGIN}") == output_of(
        BUILD / "bin/serve_model", SAVED_MODEL, "local://"
    )
    library = ctypes.CDLL(str(BUILD / "lib/libtroupe.so"))

    def call(function, *arguments, gives=ctypes.c_void_p):
        bound = getattr(library, function)
        bound.restype = gives
        result = bound(*arguments)
        return gives(result) if gives is ctypes.c_void_p else result

    status, options = call("TF_NewStatus"), call("TF_NewSessionOptions")
    call("TF_SetTarget", options, f"local://?device={PLUGIN}".encode())
    session = call("TF_NewDeprecatedSession", options, status)
    devices = call("TF_DeprecatedSessionListDevices", session, status)
    listed = [
        (
            call("TF_DeviceListName", devices, index, status, gives=ctypes.c_char_p).decode(),
            call("TF_DeviceListType", devices, index, status, gives=ctypes.c_char_p),
            call("TF_DeviceListMemoryBytes", devices, index, status, gives=ctypes.c_int64) > 0,
        )
        for index in range(call("TF_DeviceListCount", devices, gives=ctypes.c_int))
    ]
    call("TF_DeleteDeviceList", devices)
    call("TF_DeleteDeprecatedSession", session, status)
    assert listed == [(name(0), b"CPU", False), (name(0, "GPU"), b"GPU", True)]


def test_no_plugin_is_looked_for_unless_it_is_asked_for(troupe, tmp_path):
    (tmp_path / "python3").write_text("#!/bin/sh\n: >asked\n")
    (tmp_path / "python3").chmod(0o755)
    result = troupe.run("status", env={"PATH": tmp_path, "LD_DEBUG": "files"})
    assert "libc.so" in result.stderr and "xla_" not in result.stderr
    assert not (tmp_path / "asked").exists()


def test_the_gpu_plugin_is_found_where_pip_puts_it(troupe, tmp_path):
    def install(site):
        (site / "jax_plugins/xla_cuda13").mkdir(parents=True)
        (site / "jax_plugins/xla_cuda13/xla_cuda_plugin.so").symlink_to(CPU_PLUGIN)

    def status(program, **env):
        process = troupe.spawn(
            [program, "status", "--device=gpu"], env={"PATH": ""} | env, stderr=subprocess.STDOUT
        )
        return process.communicate()[0].decode()

    (tmp_path / "env/bin").mkdir(parents=True)
    program = shutil.copy(PROGRAM, tmp_path / "env/bin")
    assert "pip install 'jax-cuda13-plugin[with-cuda]'" in status(program)
    assert f"TROUPE_GPU_PLUGIN names {tmp_path}/none.so" in status(program, TROUPE_GPU_PLUGIN="none.so")

    # A plug-in that merely lies in the working folder is not loaded.
    install(tmp_path)
    python = {"PATH": os.path.dirname(sys.executable)}
    assert "not installed" in status(program, **python)
    install(tmp_path / "elsewhere")
    assert STAND_IN in status(program, **python, PYTHONPATH=tmp_path / "elsewhere")

    for site in ("", "lib/python3.12/site-packages", "venv/lib/python3.11/site-packages"):
        install(tmp_path / "env" / site)
        assert STAND_IN in status(program)
        shutil.rmtree(tmp_path / "env" / site / "jax_plugins")


@pytest.mark.parametrize(
    ("path", "role", "mention"),
    [
        ("none.so", "", "none.so: cannot open shared object file"),
        (LINE, "", "give the path of a plug-in's .so"),
        (BUILD / "lib/libsystem_file_faults.so", "", "is no PJRT plug-in"),
        (FAKE_PLUGIN, "wrong major", "has version 1."),
        (FAKE_PLUGIN, "short table", "too few for its version"),
        (FAKE_PLUGIN, "0", "check that the GPU's driver is installed"),
    ],
    ids=["missing", "no library", "no plug-in", "wrong major", "short table", "no driver"],
)
def test_a_plugin_that_cannot_be_used_is_an_error_with_the_remedy(troupe, path, role, mention):
    error = troupe.error("run", LINE, "--fetch=rate", f"--device=pjrt:{path}", env=fake_gpus(role))
    assert "FAILED_PRECONDITION" in error and mention in error


def test_every_launcher_reports_a_missing_driver_at_once(troupe):
    remedy = "check that the GPU's driver is installed"
    up = ("up", "--listen=127.0.0.1:0")
    for command in (up, (*up, "--workers=2"), (*up, "--workers=2", "--mpi")):
        assert remedy in troupe.error(*command, "--device=gpu", env=fake_gpus(0))
    master = troupe.master()
    assert remedy in troupe.error("worker", "--join", master.address, "--device=gpu", env=fake_gpus(0))
    assert master.workers("state") == []

    # Only the second rank lacks its GPU, and the first does not wait for it.
    status = ("status", "--cluster=mpi://", "--device=gpu", "--failure-timeout=1000")
    blind = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export CUDA_VISIBLE_DEVICES=; exec "$@"'
    error = troupe.error(*status, prefix=[*mpirun(2), "sh", "-c", blind, "sh"], env=fake_gpus(2))
    assert error.count("rank 1: the plug-in") == error.count(remedy) == 2


def test_a_local_cluster_has_a_worker_for_each_gpu(troupe):
    result = troupe.run("status", "--device=gpu", env=fake_gpus(3))
    assert result.stdout.count("READY") == result.stderr.count("is opened") == 3
    for cluster, expected in {
        "local://": (0, 1, 2),
        "local://2": (0, 1),
        "local://?split=4": (0, 1, 2, 0),
        "local://ps=1,worker=3": (0, 1, 2, 0),
    }.items():
        assert kinds(troupe, "--cluster", cluster, "--device=gpu", env=fake_gpus(3)) == gpus(*expected)
    assert kinds(troupe, "--device=gpu", env=fake_gpus(3) | {"CUDA_VISIBLE_DEVICES": "2,0"}) == gpus(2, 0)


@pytest.mark.parametrize(("visible", "expected"), [(None, (0, 1, 2)), ("2,1", (2, 1, 2))])
def test_mpi_ranks_open_only_their_own_gpu(troupe, visible, expected):
    env = fake_gpus(3) | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    result = troupe.run("status", "--cluster=mpi://?device=gpu", prefix=mpirun(3), env=env)
    assert re.findall(r"Fake GPU \d \(PJRT\)", result.stdout) == gpus(*expected)
    assert result.stderr.count("is opened") == 3


def test_more_ranks_than_gpus_wrap_round(troupe):
    assert kinds(troupe, "--cluster=mpi://?device=gpu", prefix=mpirun(4), env=fake_gpus(2)) == gpus(
        0, 1, 0, 1
    )


def test_up_starts_a_process_for_each_gpu(troupe, transport):
    flags = ["--device=gpu", "--listen=127.0.0.1:0", *["--mpi"] * (transport == "mpi")]
    cluster = Cluster(troupe, troupe.start("up", *flags, env=fake_gpus(3) | {"CUDA_VISIBLE_DEVICES": "2,0"}))
    assert cluster.workers("kind") == gpus(2, 0)
    assert len(set(cluster.workers("pid"))) == 2
    with open(f"/proc/{cluster.process.pid}/maps") as maps:
        assert FAKE_PLUGIN.name not in maps.read()
    assert cluster.json("run", LINE, "--fetch=rate", "--device=gpu")["outputs"]


def test_a_worker_process_holds_all_gpus_or_the_one_of_its_rank(troupe):
    master = troupe.master()
    for task, flags in enumerate([[], ["--devices=1"], ["--local-rank=1"]]):
        master.start_worker("--device=gpu", f"--task={task}", *flags, env=fake_gpus(2))
    master.await_states(*["READY"] * 4)
    assert master.workers("kind") == gpus(0, 1, 0, 1)
    assert master.workers("device")[1] == "/job:worker/replica:0/task:0/device:CPU:1"


def test_a_standing_cluster_refuses_those_who_ask_for_another_kind(troupe, tmp_path):
    cluster = troupe.up(workers=1)
    refusal = "device=gpu is asked for, but the workers were started with device=cpu"
    assert refusal in cluster.error("run", LINE, "--fetch=rate", "--device=gpu")
    fails("FAILED_PRECONDITION", refusal, package.Session, LINE, f"{cluster.address}?device=gpu")
    cluster.run("publish", "rate", LINE, "--fetch=rate", "--device=cpu")
    assert refusal in cluster.error("run", "--attach=rate", "--device=gpu")
    path = job_file(tmp_path, steps=5, more='device: "gpu"')
    for command in ("train", "submit"):
        assert re.search(rf"job.textproto:\d+: device: {refusal}", cluster.error(command, path))
    assert cluster.json("train", path, "--device=cpu")["steps"] == 5
    assert cluster.json("jobs")["jobs"] == []


def test_sessions_and_jobs_get_their_own_kind_of_a_mixed_cluster(troupe, tmp_path):
    master = troupe.master()
    master.start_worker("--task=0")
    master.start_worker("--task=1", "--device", PLUGIN)
    master.await_states("READY", "READY")
    elsewhere = f"pjrt:/on/the/clients/machine/{CPU_PLUGIN.name}"
    assert package.Session(LINE, master.address, device=elsewhere).devices == [name(1), name(1, "GPU")]
    assert package.Session(LINE, master.address, device="cpu").devices == [name(0)]
    fails(
        "FAILED_PRECONDITION", "only 1 of the 2", package.Session, LINE, master.address, device="cpu", split=2
    )

    large = Job(master, tmp_path / "large", "--device", PLUGIN, replicas=2)
    assert f"2 workers with device={PLUGIN} and the cluster has 1" in large["note"]
    job = Job(master, tmp_path / "small", "--device", PLUGIN)
    job.await_steps()
    assert job["devices"] == [name(1)]


def test_a_job_names_its_device_and_resumes_on_another(troupe, tmp_path):
    folder = tmp_path / "job"
    folder.mkdir()
    (folder / "near.so").symlink_to(FAKE_PLUGIN)
    near = {"more": 'device: "pjrt:near.so"', "replicas": 2, "every": 10}
    first = troupe.run("train", job_file(folder, steps=10, **near), env=fake_gpus(1))
    assert "Fake GPU 0 is opened" in first.stderr
    second = troupe.run("train", job_file(folder, steps=20, **near), "--device=cpu")
    assert "resumed from step 10" in second.stderr and "Fake GPU" not in second.stderr
    on_ranks = ("--cluster", f"mpi://?device={PLUGIN}")
    third = troupe.json("train", job_file(folder, steps=30, replicas=2), *on_ranks, prefix=mpirun(2))
    assert third["resumed_from_step"] == 20
    troupe.run("train", job_file(tmp_path / "whole", steps=30, replicas=2))
    assert_close_weights(folder / "out", tmp_path / "whole/out")
    assert re.search(
        r":\d+: device: 'tpu' is not", troupe.error("train", job_file(folder, more='device: "tpu"'))
    )


def test_a_replicas_request_for_a_second_gpu_stays_within_the_replica(troupe, tmp_path):
    asking = re.sub(r'(name: "prediction".*?device: )""', r'\1"/device:GPU:1"', linear_model(noisy=True))
    assert "GPU:1" in asking
    troupe.run("train", job_file(tmp_path / "a", steps=5, replicas=2, model=asking), "--device", PLUGIN)
    troupe.run("train", job_file(tmp_path / "b", steps=5, replicas=2))
    assert_close_weights(tmp_path / "a/out", tmp_path / "b/out")


def test_requests_for_gpus_are_honoured_without_soft_placement():
    def asking(device):
        return graph(placeholder("x"), node("y", "Neg", "x", T=dtype("FLOAT"), device=device))

    for device, plans in {
        "/device:GPU:0": [1, 0],
        "/gpu:1": [0, 1],
        "/job:localhost/replica:0/task:0/device:GPU:1": [0, 1],
        name(1, "GPU"): [0, 1],
        name(1): [0, 1],
    }.items():
        session = package.Session(asking(device), "local://2", device=PLUGIN)
        assert session.run("y", {"x": 2}) == (-2,)
        assert [worker.plans for worker in session.cluster.status().workers] == plans
    fails("INVALID_ARGUMENT", "with 2 GPUs", package.Session, asking("/gpu:2"), "local://2", device=PLUGIN)
    fails("INVALID_ARGUMENT", "or use device=gpu", package.Session, asking("/gpu:0"))


def test_snapshots_and_checkpoints_move_between_kinds_of_device(tmp_path):
    sessions = [package.Session(LINE, device=device) for device in (PLUGIN, "cpu")]
    for source, target in (sessions, sessions[::-1]):
        source.run(target="init")
        target.run(target="init")
        source.run(target="train", feed={"x": [1], "y": [10]})
        source.save_checkpoint(tmp_path / "saved")
        target.restore_checkpoint(tmp_path / "saved")
        assert target.run("slope") == pytest.approx((1,))

        snapshot = source.make_callable(feed="x", fetch="prediction").snapshot(variables=True)
        copy = package.Session(cluster=target.cluster).restore(snapshot)
        assert copy([3])[0] == pytest.approx([3])
        # The names that placement gave the nodes are no requests for the CPU.
        assert b"asks for the CPU" not in copy.snapshot()


def test_a_model_must_fit_its_gpus_apart_from_what_it_keeps_on_the_cpu(troupe, tmp_path):
    def plan(*flags, device=""):
        weights = variable("a", MIB // 4, 3) + variable("b", MIB // 4, 3)
        weights = weights.replace('device: ""', f'device: "{device}"', 1)
        (tmp_path / "m.pbtxt").write_text(text_graph(weights, node("y", "Mul", "a/read", "b/read", T=FLOAT)))
        job = ("--init=a/init", "--init=b/init", "--target=y", "--device=gpu")
        return troupe.run("run", "m.pbtxt", *job, *flags, env=fake_gpus(2, memory=5 * MIB), check=False)

    refused = plan()
    assert refused.returncode == 1 and "split=2" in refused.stderr
    for result in (plan("--split=2"), plan(device="/device:CPU:0")):
        assert result.returncode == 0, result.stderr


def test_the_batch_script_asks_for_gpus_unless_the_user_does(troupe, tmp_path, monkeypatch):
    monkeypatch.setenv("TROUPE_SLURM_STATE", str(tmp_path / "jobs"))
    path = job_file(tmp_path, replicas=2)

    def script(*flags, cluster="slurm://"):
        return troupe.run("submit", path, "--dry-run", "--cluster", cluster, *flags).stdout

    asks = "#SBATCH --gpus-per-task=1\n"
    assert asks in script("--device=gpu", "--sbatch=gres=scratch:1")
    assert asks in script(cluster="slurm://big?device=gpu")
    assert asks in package.Jobs("slurm://", device="gpu").batch_script(path)
    assert asks not in script()
    for own in ("gres=gpu:a100:2", "--gpus-per-node=2", "gpus=4"):
        assert asks not in script("--device=gpu", f"--sbatch={own}")
    assert "expanded" not in script("--device=pjrt:$(touch expanded).so")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    slurm = Slurm(tmp_path_factory.mktemp("slurm"), gpus=2)
    try:
        slurm.await_ready()
        yield slurm
    finally:
        slurm.close()


@pytest.mark.parametrize("flags", [[], ["--sbatch=gres=gpu:2"]], ids=["own request", "user's request"])
def test_slurms_ranks_each_take_a_gpu(troupe, slurm, tmp_path, flags):
    slurm.user_env = fake_gpus(2)
    job = Job(slurm, tmp_path, *flags, steps=20, replicas=2, more='device: "gpu"')
    assert slurm.json("wait", job.id)["steps"] == 20
    assert sorted(re.findall(r"Fake GPU (\d) is opened", job.log())) == ["0", "1"]
    troupe.run("train", job_file(tmp_path / "cpu", steps=20, replicas=2))
    assert_close_weights(tmp_path / "out", tmp_path / "cpu/out")


def test_a_slurm_job_without_its_plugin_fails_at_once_with_the_remedy(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--device=pjrt:no such $(touch expanded).so", steps=20, replicas=2)
    error = slurm.error("wait", job.id)
    assert "no such $(touch expanded).so" in error and "give the path of a plug-in's .so" in error
    assert job["restarts"] == 0 and not list(slurm.troupe.folder.rglob("expanded"))
