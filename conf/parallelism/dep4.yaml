tp: 4
ep: 4
dp_attention: true
