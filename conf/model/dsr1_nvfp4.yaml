use: _dsr1
id: nvidia/DeepSeek-R1-0528-NVFP4-v2
precision: nvfp4
shape: {weights_gb: 410}
