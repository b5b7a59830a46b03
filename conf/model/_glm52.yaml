use: _glm5
family: glm5.2
shape: {context: 1048576}
