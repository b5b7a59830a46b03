use: _minimax_m3
id: MiniMaxAI/MiniMax-M3
precision: bf16
shape: {weights_gb: 854}
