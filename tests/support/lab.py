"""tools/slurm-lab, from Python."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import ROOT, wait_for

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

    def jobs(self, under="/", ended=False):
        """Jobs whose working folder is under the given one. Slurm remembers an ended job for 5 minutes."""
        fields = {"id": "%i", "state": "%T", "nodes": "%N", "name": "%j", "folder": "%Z"}
        rows = self.run(
            "squeue", "-h", f"--format={'|'.join(fields.values())}", *["-tall"] * ended
        ).splitlines()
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

    @contextmanager
    def full(self, disk):
        """Leaves no room on one of the small disks."""
        ballast = disk / "ballast"
        subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=1M"], capture_output=True)
        try:
            yield
        finally:
            ballast.unlink()

    def preempt(self, node):
        urgent = ["--partition=urgent", "--exclusive", f"--nodelist={node}", "--output=/dev/null"]
        self.run("sbatch", *urgent, "--wrap=true", cwd=self.path)

    def expire(self, job):
        """Brings a running job's time limit forward. Slurm notices within 30 s."""
        self.run("scontrol", "update", f"JobId={job}", "EndTime=now+1", check=False)

    def processes(self, host):
        """Those in the host's own network namespace."""
        namespace = self.run("readlink", "/proc/self/ns/net", host=host)
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):
                if str(Path(f"/proc/{process.pid}/ns/net").readlink()) == namespace:
                    found.append(process)
        return found

    @contextmanager
    def controller_down(self):
        controller = psutil.Process(int((self.path / "slurmctld.pid").read_text()))
        controller.terminate()
        wait_for(lambda: has_ended(controller), "the controller to stop")
        try:
            yield
        finally:
            self._start("login", "slurmctld")

    @contextmanager
    def slurmd_down(self, node):
        """The node's jobs run on."""
        daemon = psutil.Process(int((self.path / "spool" / f"{node}.pid").read_text()))
        daemon.kill()
        try:
            yield
        finally:
            wait_for(lambda: has_ended(daemon), "slurmd to end")
            self._start(node, "slurmd", "-N", node)

    @contextmanager
    def node_down(self, node):
        """As in a power cut. The controller is told at once, where it would take it minutes to notice."""
        with self.slurmd_down(node):
            victims = self.processes(node)
            for end in (psutil.Process.suspend, psutil.Process.kill):  # so that none sees another die
                for process in victims:
                    with suppress(psutil.NoSuchProcess):
                        end(process)
            self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=power")
            yield
        self.run("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)

    def _start(self, host, *daemon):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(self.command(*daemon, host=host), check=True, **quiet)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
