kind: trtllm
dynamo: 1.3.1
version: 1.3.0rc19   # the one in this image
image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:1.3.1
