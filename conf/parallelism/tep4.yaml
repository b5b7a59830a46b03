tp: 4
ep: 4
