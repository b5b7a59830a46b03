gpus_per_node: 8
memory_mib: 97887
arch: sm120
