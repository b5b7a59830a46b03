gpus_per_node: 8
memory_mib: 143771
arch: sm90
