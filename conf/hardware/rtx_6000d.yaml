gpus_per_node: 8
memory_mib: 85651
arch: sm120
