"""tools/slurm-lab, from Python."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT

SCRIPT = str(ROOT / "tools" / "slurm-lab")


def obstacle():
    """Why no lab can start here, if none can."""
    if os.geteuid() != 0:
        return "the Slurm lab needs root"
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
    if missing := [name for name in programs if not shutil.which(name, path=path)]:
        return f"the Slurm lab needs {', '.join(missing)}: run tools/install-test-programs"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "the Slurm lab needs the right to make namespaces"
    return None


class Lab:
    def __init__(self, path, nodes):
        self.path = path
        self.nodes = [f"gb{number:02}" for number in range(1, nodes + 1)]
        self.ssh_config = path / "ssh_config"  # for the host `login`, from any of the lab's hosts

    @classmethod
    @contextmanager
    def up(cls, nodes):
        lab = cls(Path(tempfile.gettempdir()) / f"slurm-lab-{secrets.token_hex(4)}", nodes)
        script = ["env", f"LAB={lab.path}", SCRIPT]
        # Its input closes even if this process is killed, so the lab always comes down.
        down = ["sh", "-c", 'cat; exec "$@"', "sh", *script, "down"]
        with subprocess.Popen(down, stdin=subprocess.PIPE, start_new_session=True):
            subprocess.run([*script, "up", str(nodes)], check=True, stdin=subprocess.DEVNULL)
            yield lab

    def command(self, *argv, host="login"):
        """An argv for subprocess. The command keeps the process id that Popen reports."""
        return ["env", f"LAB={self.path}", SCRIPT, "on", host, *map(str, argv)]

    def run(self, *argv, host="login", check=True, **options):
        """The command's standard output."""
        done = subprocess.run(self.command(*argv, host=host), capture_output=True, text=True, **options)
        assert not (check and done.returncode), f"{argv} failed: {done.stderr}"
        return done.stdout.strip()

    def jobs(self, under="/"):
        """Queued, running and completing jobs whose working folder is under the given one."""
        fields = {"id": "%i", "state": "%T", "nodes": "%N", "name": "%j", "folder": "%Z"}
        rows = self.run("squeue", "--noheader", f"--format={'|'.join(fields.values())}").splitlines()
        jobs = [dict(zip(fields, row.split("|", 4), strict=True)) for row in rows]
        return [job for job in jobs if Path(job["folder"]).is_relative_to(under)]

    @contextmanager
    def disk(self, megabytes):
        """A small disk that all hosts share."""
        folder = Path(tempfile.mkdtemp(dir=self.path / "disks"))
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "small", folder], check=True)
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
