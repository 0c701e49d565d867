"""A real Slurm of one node, in namespaces of its own, with all of its files in one folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import PATIENCE, Troupe, read_line, wait_for

NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=localhost CPUs=2 Gres=gpu:{gpus}
PartitionName=batch Nodes=localhost Default=YES
PartitionName=urgent Nodes=localhost PriorityTier=2
"""

# Slurm resolves no names on a host whose only address is 127.0.0.1. Open MPI names its shared memory
# after the host and the job's id, which every run of these tests has alike.
START = """
mount -t tmpfs none /dev/shm
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged --force --key-file=munge.key --socket="$PWD/munge.socket" \
  --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld
slurmd
echo ready
while sleep 1000; do :; done
"""


class Slurm:
    """Has the `run`, `json` and `error` of processes.Cluster."""

    def __init__(self, folder, gpus=0):
        if subprocess.run([*NAMESPACES, "true"], capture_output=True, check=False).returncode != 0:
            pytest.skip("making namespaces needs root and unshare")
        if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])):
            pytest.skip("needs Slurm and munge: see scripts/test-packages.txt")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, gpus=gpus))
        # Slurm hands out only GPUs that have a file, and numbers them as those are.
        files = [folder / f"gpu{number}" for number in range(gpus)]
        for file in files:
            file.symlink_to("/dev/null")
        (folder / "gres.conf").write_text("".join(f"Name=gpu File={file}\n" for file in files))
        (folder / "munge.key").write_bytes(os.urandom(64))
        self.troupe = Troupe(folder)
        # Every path in the batch script goes through this name.
        self.jobs = folder / 'it\'s "$(touch expanded)" `touch expanded` %j #'
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TROUPE_SLURM_STATE": str(self.jobs),
            "TMPDIR": str(folder),
        }
        self.user_env = {}  # For the `troupe` command alone.
        self.holder = self.troupe.spawn([*NAMESPACES, "bash", "-ec", START], env=self.env)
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
