#!/usr/bin/env bash
# Run a private one-node Slurm in FOLDER until Ctrl-C, to try `reproduce.sh --slurm`. See docs/benchmark.md.
set -euo pipefail
mkdir -p -- "${1:?usage: one_node_slurm.sh FOLDER}"
folder=$(cd -- "$1" && pwd)
PATH=$PATH:/usr/sbin
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=localhost
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits for its old credential to expire, which takes two minutes by default.
AuthInfo="socket=$folder/munge.socket,cred_expire=10"
StateSaveLocation="$folder"
SlurmdSpoolDir="$folder"
SlurmctldPidFile="$folder/slurmctld.pid"
SlurmdPidFile="$folder/slurmd.pid"
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=$(getconf _NPROCESSORS_ONLN)
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
[ -e "$folder/munge.key" ] || mungekey --create --keyfile "$folder/munge.key"

trap 'kill $(jobs -p); wait' EXIT
munged --foreground --force --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
  --pid-file "$folder/munged.pid" --seed-file "$folder/munged.seed" >"$folder/munged.log" 2>&1 &
sleep 1
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
slurmd -D -N localhost >"$folder/slurmd.log" 2>&1 &
printf 'Slurm is starting. In another shell: export SLURM_CONF=%q\n' "$SLURM_CONF"
wait -n || echo "error: a daemon stopped. The logs are in $folder" >&2
exit 1
