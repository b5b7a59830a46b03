tp: 16
ep: 16
dp_attention: true
