"""Builds of RingMQ: of the working tree, or of a commit."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

from . import ROOT, Failure, run

Profile = Literal["debug", "release"]


def build(profile: Profile, source: Path = ROOT, target: Path = ROOT / "target") -> Path:
    flags = ["--release"] if profile == "release" else []
    subprocess.run(["cargo", "build", *flags, "--target-dir", target], cwd=source, check=True)
    return target / profile / "ringmq"


def given_or_built(binary: Path | None, profile: Profile) -> Path:
    """The binary that a flag names, or else a build of the working tree."""
    binary = (binary or build(profile)).resolve()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise Failure(f"{binary} is not a program")
    return binary


def copy_for_run(script: str, binary: Path) -> tuple[Path, Path]:
    """A new directory for a run, and a copy of the binary in it, which no build replaces."""
    (ROOT / "target").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=f"{script}.", dir=ROOT / "target"))
    return directory, Path(shutil.copy(binary, directory / "ringmq"))


def has_commit(revision: str) -> bool:
    return run(["git", "-C", ROOT, "cat-file", "-e", f"{revision}^{{commit}}"]).returncode == 0


def build_commit(revision: str, profile: Profile, target: Path) -> Path:
    """Keeps the commit's files and their build in `target`, apart from the working tree's."""
    source = target / "source"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
    # With the archive's own times, cargo would take an earlier build for this commit's.
    subprocess.run(["tar", "--extract", "--touch"], cwd=source, input=archive, check=True)
    return build(profile, source, target)
