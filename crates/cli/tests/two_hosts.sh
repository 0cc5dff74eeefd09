#!/usr/bin/env bash
# Trains across two network namespaces over TCP, kills the second host's rank, resumes, and compares the loss with
# that of one process alone. It needs root, iproute2 and Open MPI 4, and a model without dropout. Use smooth
# activations for thousands of steps: a ReLU lets one rounding grow past the limit, even in one process.
#
#   two_hosts.sh PATH/TO/tinsmith MODEL.keras DATA
set -euo pipefail
tinsmith=$(realpath "$1") model=$(realpath "$2") data=$(realpath "$3") work=$(mktemp -d)
trap 'ip netns del tinsmith1; ip netns del tinsmith2; rm -rf "$work"' EXIT
cd "$work"

ip netns add tinsmith1
ip netns add tinsmith2
ip link add wire1 netns tinsmith1 type veth peer name wire2 netns tinsmith2
for n in 1 2; do
  ip -n tinsmith$n address add 10.77.0.$n/24 dev wire$n
  ip -n tinsmith$n link set wire$n up
  ip -n tinsmith$n link set lo up
done
# In place of ssh: runs a command in the namespace of an address, under a host name of its own.
cat >enter <<'END'
#!/bin/sh
host=tinsmith${1##*.}
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; exec env $*"
END
chmod +x enter

fit="fit $model --data $data --seed 1 --epochs 6 --device cpu"
options="--allow-run-as-root --host 10.77.0.1,10.77.0.2 --bind-to none --mca plm_rsh_agent $work/enter"
options+=" --mca pml ob1 --mca btl tcp,self"
shared() { ./enter 10.77.0.1 mpirun "$options" "$tinsmith" "$fit" --out shared.keras --checkpoint saved --resume; }

shared 2>first.log &
until grep -q '^Epoch 2/' first.log; do
  kill -0 $! 2>/dev/null || { cat first.log; exit 1; }
  sleep 0.01
done
for pid in $(ip netns pids tinsmith2); do
  if [ "$(readlink "/proc/$pid/exe")" = "$tinsmith" ]; then kill -KILL "$pid"; fi
done
if wait $!; then echo "the job outlived its rank" && exit 1; fi
shared 2>second.log
grep Resuming second.log
echo "sent by the second host: $(ip netns exec tinsmith2 cat /sys/class/net/wire2/statistics/tx_bytes) bytes"

# shellcheck disable=SC2086
"$tinsmith" $fit --out alone.keras 2>/dev/null
loss() { "$tinsmith" evaluate "$1" --data "$data" --device cpu --json 2>/dev/null | grep -oP '"loss":\K[^,}]+'; }
echo "$(loss shared.keras) $(loss alone.keras)" |
  awk '{ print "loss on two hosts: " $1 "; alone: " $2; exit !($2 > 0 && (($1 - $2) / $2) ^ 2 < 1e-8) }'
