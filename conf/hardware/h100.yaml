gpus_per_node: 8
memory_mib: 81559
arch: sm90
