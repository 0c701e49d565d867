"""A real Slurm, in namespaces of its own, with all of its files in one folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import PATIENCE, Troupe, read_line, wait_for

NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost={controller}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
TmpFS={folder}/tmp
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName={nodes} CPUs=2 Gres=gpu:{gpus}
PartitionName=batch Nodes={nodes} Default=YES
PartitionName=urgent Nodes={nodes} PriorityTier=2
"""

# Slurm resolves no names on a host whose only address is 127.0.0.1. Open MPI names its shared memory
# after the host and the job's id, which every run of these tests has alike.
START = """
mount -t tmpfs none /dev/shm
mount --bind hosts /etc/hosts
hostname {controller}
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged --force --key-file=munge.key --socket="$PWD/munge.socket" \
  --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
{daemons}
echo ready
while sleep 1000; do :; done
"""

# Each node has its own network, name, processes and scratch space. A switch joins them to the controller.
START_NODES = """
mkdir cgroups && mount --rbind /sys/fs/cgroup cgroups
ip link add switch up type bridge
ip address add 10.98.0.100/24 dev switch
slurmctld
for number in $(seq {count}); do
  mkfifo apart-$number wired-$number
  unshare --net --uts --ipc --pid --mount-proc --kill-child bash -ec "
    echo > apart-$number; read < wired-$number
    mount -t tmpfs none /dev/shm
    mount -t tmpfs none tmp
    mount -t sysfs none /sys
    mount --rbind cgroups /sys/fs/cgroup
    hostname node$number
    ip link set lo up
    ip address add 10.98.0.$number/24 dev wire
    ip link set wire up
    slurmd
    while sleep 1000; do :; done" &
  echo $! > node$number.pid
  read < apart-$number
  ip link add port$number master switch up type veth peer name wire netns $!
  echo > wired-$number
done
"""


class Slurm:
    """Has the `run`, `json` and `error` of processes.Cluster."""

    def __init__(self, folder, gpus=0, nodes=0):
        """Without `nodes`, the controller's host is the only node."""
        if subprocess.run([*NAMESPACES, "true"], capture_output=True, check=False).returncode != 0:
            pytest.skip("making namespaces needs root and unshare")
        if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])):
            pytest.skip("needs Slurm and munge: see scripts/test-packages.txt")
        controller, address = ("controller", "10.98.0.100") if nodes else ("localhost", "localhost")
        names = f"node[1-{nodes}]" if nodes else "localhost"
        configuration = CONFIGURATION.format(
            folder=folder, gpus=gpus, controller=controller, address=address, nodes=names
        )
        (folder / "slurm.conf").write_text(configuration)
        hosts = [f"10.98.0.{number} node{number}\n" for number in range(1, nodes + 1)]
        (folder / "hosts").write_text("127.0.0.1 localhost\n10.98.0.100 controller\n" + "".join(hosts))
        daemons = START_NODES.format(count=nodes) if nodes else "slurmctld; slurmd"
        start = START.format(controller=controller, daemons=daemons)
        # Slurm hands out only GPUs that have a file, and numbers them as those are.
        files = [folder / f"gpu{number}" for number in range(gpus)]
        for file in files:
            file.symlink_to("/dev/null")
        (folder / "gres.conf").write_text("".join(f"Name=gpu File={file}\n" for file in files))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "tmp").mkdir()
        self.troupe = Troupe(folder)
        # Every path in the batch script goes through this name.
        self.jobs = folder / 'it\'s "$(touch expanded)" `touch expanded` %j #'
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TROUPE_SLURM_STATE": str(self.jobs),
            "TMPDIR": str(folder / "tmp"),
        }
        self.user_env = {}  # For the `troupe` command alone.
        self.holder = self.troupe.spawn([*NAMESPACES, "bash", "-ec", start], env=self.env)
        self.prefix = ["nsenter", "--net", "--uts", "--target", str(self.holder.pid)]

    def await_ready(self):
        read_line(self.holder)
        wait_for(lambda: self.command("sinfo", "--noheader", "--format=%T") == "idle")

    def close(self):
        """All of its processes end with their namespace."""
        self.holder.kill()
        self.troupe.close()

    def command(self, *words):
        command = [*self.prefix, *map(str, words)]
        options = {"env": os.environ | self.env, "cwd": self.troupe.folder, "timeout": PATIENCE}
        return subprocess.check_output(command, text=True, **options).strip()

    def field(self, job, code):
        return self.command("squeue", "--noheader", "--states=all", f"--jobs={job.id}", f"--format=%{code}")

    def start_soon(self, job):
        """Slurm holds a requeued job back, and cannot launch one in the second in which it was stopped."""
        wait_for(lambda: self.field(job, "T") == "PENDING")
        assert job["state"] == "QUEUED"
        self.command("scontrol", "update", f"job={job.id}", "StartTime=now+600")
        # A step whose rank was killed keeps its sockets for some seconds, and the next needs their names.
        wait_for(lambda: not list(self.troupe.folder.glob(f"spool-*/*[._]{job.id}.*")))
        self.command("scontrol", "update", f"job={job.id}", "StartTime=now+2")

    def pull_plug(self, node):
        """Kills all of a node's processes, which end with the one that holds its namespaces."""
        pid = (self.troupe.folder / f"{node}.pid").read_text().strip()
        inside = ["nsenter", f"--pid=/proc/{self.holder.pid}/ns/pid_for_children"]
        subprocess.run([*inside, "sh", "-c", f"kill -KILL {pid}"], check=True)
        shutil.rmtree(self.troupe.folder / f"spool-{node}")

    def ranks(self, job):
        """The pids that the job's ranks have outside the namespace."""
        folder = os.fsencode((self.jobs / str(job.id)).resolve())
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                words = (process / "cmdline").read_bytes().split(b"\0")
            except OSError:
                continue
            if words[1:2] == [b"slurm-rank"] and folder in words:
                pids.append(int(process.name))
        return pids

    def _call(self, how, arguments):
        return how(*arguments, "--cluster", "slurm://batch", prefix=self.prefix, env=self.env | self.user_env)

    def run(self, *arguments):
        return self._call(self.troupe.run, arguments)

    def json(self, *arguments):
        return self._call(self.troupe.json, arguments)

    def error(self, *arguments):
        return self._call(self.troupe.error, arguments)
