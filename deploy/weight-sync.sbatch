#!/bin/bash
# Runs weight-sync with one rdt-host on each node. It must be on the path, and the nodes must share your home folder.
# Options before the file's name override those below, and words after it go to rdt-host:
#
#     sbatch --nodes=4 weight-sync.sbatch --input model=/shared/model -- --trainers 8 --rollouts 24

#SBATCH --job-name=weight-sync
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=00:15:00

# A node's workers are children of its one task, and would all share the cores that it is bound to.
srun --cpu-bind=none rdt-host run weight-sync "$@"
