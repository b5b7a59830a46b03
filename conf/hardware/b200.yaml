gpus_per_node: 8
memory_mib: 183359
arch: sm100
