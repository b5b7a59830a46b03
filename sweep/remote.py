"""Sends a command to `cluster.host`, or to the site where its run lives."""

from argparse import Namespace
from pathlib import Path

_OF_A_SITE = ("run", "serve", "doctor", "schedule", "prune")
_OF_A_RUN = ("status", "logs", "resume", "cancel", "rerun")
_READERS = ("report", "best", "compare", "history")


def forward(name: str, args: Namespace, argv: list[str]) -> int | None:
    """None if the command is to run here. `argv` is what follows the command's name."""
    if name in _OF_A_SITE and _may_name_a_host(argv, args.config_dir):
        from sweep import over_ssh

        return over_ssh.of_a_site(name, args, argv)
    if name in _OF_A_RUN or name in _READERS:
        given = [one for value in vars(args).values() for one in _listed(value)]
        if runs := [path for path in given if isinstance(path, Path) and _may_be_remote(path)]:
            from sweep import over_ssh

            return (over_ssh.of_a_run if name in _OF_A_RUN else over_ssh.for_reading)(name, args, argv, runs)
    return None


def _may_name_a_host(argv: list[str], folder: Path | None) -> bool:
    """Spares other commands a second composition."""
    files = (file for file in (folder or Path("conf")).glob("*/**/*.yaml") if file.is_file())
    return any("host" in word for word in argv) or any(b"host" in file.read_bytes() for file in files)


def _may_be_remote(path: Path) -> bool:
    """A copy of a run at a site, or SITE:PATH."""
    return (path / "remote.json").is_file() or (":" in str(path).partition("/")[0] and not path.exists())


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
