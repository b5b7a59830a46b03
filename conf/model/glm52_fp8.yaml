use: _glm52
id: zai-org/GLM-5.2-FP8
precision: fp8
shape: {weights_gb: 755, dense_gb: 21}
