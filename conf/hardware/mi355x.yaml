vendor: amd
gpus_per_node: 8
memory_mib: 294912
arch: gfx950
