kind: trtllm
version: 1.3.0rc24
image: nvcr.io/nvidia/tensorrt-llm/release:{version}
