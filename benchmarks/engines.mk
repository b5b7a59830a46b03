.PHONY: golden check-parsers test-rehearsals test-real-engines

golden: .venv/dev.ok
	WRITE_GOLDEN=1 $(BIN)/pytest --quiet tests/engines/test_shipped.py

check-parsers: .venv/dev.ok
	$(BIN)/python -m benchmarks.engines.parsers

test-rehearsals: .venv/dev.ok
	tools/install-test-programs
	$(BIN)/pytest -m slow tests/engines/test_rehearsals.py

test-real-engines: .venv/dev.ok
	tools/install-test-programs
	tools/install-llama
	$(BIN)/python benchmarks/quality/make_gguf.py .tools/models/smollm2.gguf
	$(BIN)/pytest -m slow tests/engines/test_real_engines.py
