vendor: amd
gpus_per_node: 8
memory_mib: 196608
arch: gfx942
