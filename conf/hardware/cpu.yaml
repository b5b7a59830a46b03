vendor: cpu
