"""`python -m flashcaps` is the command."""

import os
import sys
from pathlib import Path

os.execv(Path(__file__).with_name("bin") / "flashcaps", ["flashcaps", *sys.argv[1:]])
