.PHONY: bench-nights bench-report

bench-nights: .venv/dev.ok
	$(BIN)/python -m benchmarks.reports.nights

bench-report: .venv/dev.ok
	$(BIN)/python -m benchmarks.reports.page
