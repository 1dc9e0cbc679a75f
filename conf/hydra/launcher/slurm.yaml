# One GPU a job. Add hydra.launcher.partition=NAME and hydra.launcher.account=NAME as your cluster needs.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 8
gpus_per_node: 1
mem_gb: 32
array_parallelism: 16
# A job that runs out of time is queued again, and goes on from its checkpoint or its finished scans.
max_num_timeout: 3
