kind: vllm
version: 0.35.0
image: vllm/vllm-openai:v{version}
router_image: vllm/vllm-router:v0.1.17
when:
  - match: {hardware.vendor: amd}
    set: {engine.image: "vllm/vllm-openai-rocm:v{version}"}
