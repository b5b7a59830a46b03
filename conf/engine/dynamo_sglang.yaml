kind: sglang
dynamo: 1.3.1
version: 0.5.14   # the one in this image
image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.3.1
