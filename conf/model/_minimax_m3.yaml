family: minimax-m3
shape:
  layers: 60
  heads: 64
  kv_heads: 4
  attention: gqa
  experts: 128
  expert_width: 3072
  context: 1048576
  kv_bytes_bf16: 137472
  kv_bytes_fp8: 76032
