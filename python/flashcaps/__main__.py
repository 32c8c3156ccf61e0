"""`python -m flashcaps` is the command."""

from flashcaps import main

main()
