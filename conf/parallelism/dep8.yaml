tp: 8
ep: 8
dp_attention: true
