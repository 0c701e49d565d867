"""An installed Troupe, used as its users would: by its prefix, and with nothing of the source tree."""

import json
import os
import shutil
import subprocess
import sys

from processes import PATIENCE, Troupe


def install(build, prefix):
    command = ["cmake", "--install", build, "--prefix", prefix]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE)
    return prefix


class Installed(Troupe):
    """Runs what `prefix` holds in `folder`, apart from the user's own settings and home."""

    def __init__(self, prefix, folder):
        super().__init__(folder)
        self.prefix = prefix
        unset = ["CLUSTER", "CREDENTIALS", "INSECURE", "SLURM_STATE"]
        self.env = {f"TROUPE_{name}": "" for name in unset} | {
            "HOME": folder / "home",
            "XDG_CONFIG_HOME": "",
            "XDG_STATE_HOME": "",
            "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": prefix / "lib/pkgconfig",
            "PYTHONPATH": prefix / "lib/python3/dist-packages",
            "PYTHONDONTWRITEBYTECODE": 1,
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def spawn(self, command, env=None, **options):
        return super().spawn(command, self.env | (env or {}), **options)

    def start(self, *arguments, prefix=(), **options):
        return self.spawn([*prefix, self.prefix / "bin/troupe", *arguments], **options)

    def output_of(self, *command, **options):
        """What another program, which must succeed, prints."""
        process = self.spawn(command, stderr=subprocess.PIPE, **options)
        stdout, stderr = (text.decode() for text in process.communicate(timeout=PATIENCE))
        assert process.returncode == 0, stdout + stderr
        return stdout

    def python(self, script):
        """The JSON that a script prints."""
        return json.loads(self.output_of(sys.executable, "-c", script))


def unpack(release, prefix, folder):
    """Copies the release's stored files to `folder`, which is new, and runs `prefix` there."""
    shutil.copytree(release / "stored", folder, symlinks=True)
    (folder / "credentials/credentials.pem").chmod(0o600)  # Git does not keep this mode.
    return Installed(prefix, folder)
