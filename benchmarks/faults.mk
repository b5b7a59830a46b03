.PHONY: campaign bench-gpu-time test-faults

SEED ?= 1

campaign: .venv/dev.ok
	tools/install-test-programs
	$(BIN)/python -m benchmarks.faults.campaign --seed $(SEED)

bench-gpu-time: .venv/dev.ok
	tools/install-test-programs
	$(BIN)/python -m benchmarks.faults.gpu_time

test-faults: .venv/dev.ok
	tools/install-test-programs
	$(BIN)/pytest tests/faults -m slow
