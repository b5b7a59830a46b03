use: _dsr1
id: deepseek-ai/DeepSeek-R1-0528
precision: fp8
shape: {weights_gb: 685}
