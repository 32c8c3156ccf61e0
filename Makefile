# scripts/env installs and builds whatever is missing before it runs a command.
.PHONY: demo test test-install check-cuda lint sanitize fuzz results

demo:
	@scripts/env examples/demo.sh

test:
	scripts/env ctest --preset release --parallel --no-tests=error
	scripts/env pytest

test-install:
	scripts/env scripts/test-install

check-cuda:
	scripts/env scripts/check-cuda

lint:
	scripts/env scripts/lint

results:
	scripts/env python scripts/results_page --out docs/results.md

sanitize:
	FLASHCAPS_PRESET=sanitize scripts/env scripts/test-sanitized

fuzz:
	scripts/env python scripts/fuzz.py
