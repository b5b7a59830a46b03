kind: vllm
dynamo: 1.3.1
version: 0.23.0   # the one in this image
image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.3.1
