tp: 8
ep: 8
