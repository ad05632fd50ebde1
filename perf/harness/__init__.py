"""The parts of the programs in perf. They share the package `lib` with those in scripts."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))
