gpus_per_node: 8
memory_mib: 275040
arch: sm103
