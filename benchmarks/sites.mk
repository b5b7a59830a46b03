.PHONY: test-sites-slow
test-sites-slow: .venv/dev.ok
	.venv/bin/pytest -m slow tests/sites
