# scripts/env installs and builds whatever is missing before it runs a command.
.PHONY: demo test wheel test-install check-cuda lint sanitize fuzz docs

demo:
	@FLASHCAPS_TARGET=flashcaps_command scripts/env examples/demo.sh

test:
	scripts/env ctest --preset release --parallel --no-tests=error
	scripts/env --with test pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# make wheel PYTHON=3.12 TORCH=2.11
wheel:
	scripts/make-wheel "$(PYTHON)" "$(TORCH)"

test-install:
	scripts/test-install $(WAYS)

check-cuda:
	scripts/env --with cuda scripts/check-cuda

lint:
	scripts/env --with test --with lint scripts/lint

# Twice, since the Python reference shows the keywords that the first pass writes.
docs:
	scripts/env python scripts/references.py
	scripts/env python scripts/references.py
	scripts/env python scripts/results_page --out docs/results.md --readme README.md

sanitize:
	FLASHCAPS_PRESET=sanitize scripts/env --with test scripts/test-sanitized

fuzz:
	scripts/env --with test --with fuzz python scripts/fuzz.py
