#!/bin/bash
# Runs weight-sync with one rdt-host on each node. It must be on the path, and the nodes must share your home folder.
# Options before the file's name override those below, and words after it go to rdt-host:
#
#     sbatch --nodes=4 weight-sync.sbatch --input model=/shared/model -- --trainers 8 --rollouts 24
#
# One task for each GPU works too, as with --ntasks-per-node=8 --gpus-per-node=8.

#SBATCH --job-name=weight-sync
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=00:15:00

# RDMA locks the memory that it registers. Slurm passes on the login node's limit on that, which is often a few MiB, so
# this raises it to the most that a compute node allows, and srun hands that to the tasks.
ulimit -S -l hard

# A task's workers are its children, and would all share the cores that it is bound to.
# --gpus-per-task and --ntasks-per-gpu bind a task to its GPUs and hide the others, which cuda-ipc must see.
# With no binding, a task may see every GPU of its node, so keep --exclusive.
srun --propagate=MEMLOCK --cpu-bind=none --gpu-bind=none rdt-host run weight-sync "$@"
