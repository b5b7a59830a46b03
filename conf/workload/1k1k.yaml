# The lengths that InferenceX publishes.
isl: 1024
osl: 1024
range_ratio: 0.8
chat_template: true
