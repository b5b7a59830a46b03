tp: 2
