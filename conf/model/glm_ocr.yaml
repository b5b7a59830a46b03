id: zai-org/GLM-OCR
precision: bf16
family: glm-ocr
shape:
  layers: 16
  heads: 16
  kv_heads: 8
  attention: gqa
  context: 131072
  weights_gb: 3
  kv_bytes_bf16: 65536
  kv_bytes_fp8: 32768
