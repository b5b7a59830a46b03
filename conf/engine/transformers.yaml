# `transformers serve` on the CPU. The `demo` extra installs it.
kind: command
command: ["{python}", -m, transformers.cli.transformers, serve, "{model}", --host, 127.0.0.1, --port, "{port}"]
version_command: ["{python}", -c, "import importlib.metadata as m; print('transformers', m.version('transformers'))"]
args:
  device: cpu
  dtype: float32
  continuous-batching: true
  cb-block-size: 32
  cb-num-blocks: 128
  cb-max-batch-tokens: 256
env:
  OMP_NUM_THREADS: 1   # more threads fight the load generator for the cores
  HF_HUB_DISABLE_TELEMETRY: 1
dialect:
  force_length: generation_config
  logprobs: false
  body: {model: null}   # it would only answer to the folder's path
