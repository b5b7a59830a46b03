kind: slurm
container: pyxis
sbatch: {exclusive: true}   # a neighbour on the node would shape the numbers
max_jobs: 50
