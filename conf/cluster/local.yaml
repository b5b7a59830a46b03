kind: local
max_jobs: 1   # raise it to let jobs share the machine, each on GPUs of its own
