"""`python -m flashcaps.check`: checks and times flashcaps on this machine's GPU."""

import sys
from pathlib import Path

# The build copies the oracle and the embedded sample there.
sys.path.insert(0, str(Path(__file__).with_name("borrowed")))
