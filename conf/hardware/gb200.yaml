# One tray of an NVL72 rack.
gpus_per_node: 4
rack_nodes: 18
memory_mib: 189471
arch: sm100
cpu: aarch64
