tp: 32
ep: 32
dp_attention: true
