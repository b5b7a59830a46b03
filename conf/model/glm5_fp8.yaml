use: _glm5
id: zai-org/GLM-5-FP8
precision: fp8
shape: {weights_gb: 755, dense_gb: 21}
