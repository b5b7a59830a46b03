use: _minimax_m3
id: MiniMaxAI/MiniMax-M3-MXFP8
precision: mxfp8
shape: {weights_gb: 440}
