- id: sweep-check
  name: sweep check
  description: Find mistakes in sweeps, InferenceX master configs and srt-slurm recipes.
  entry: sweep check
  language: python
  require_serial: true
  files: (^|/)(conf/(sweep|model|hardware|engine|parallelism|workload|cluster|rules)/.*|[^/]*-master|[\w-]*recipes/.*)\.ya?ml$
