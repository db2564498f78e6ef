#!/usr/bin/env bash
# two_hosts.sh PRIVATE HIDDEN...   under `unshare --net --mount --pid --fork --mount-proc`, as root
#
# Makes this namespace host A, and joins a host B to it. Neither has a route to anywhere else.
# A has S3, Spark's master and Ray's head. B has the only Spark worker and a Ray node, and sees
# nothing that is in the given folders. As on Debian, each host's own name is a loopback address.
set -euo pipefail
a=10.77.0.1 b=10.77.0.2 private=$1
spark="$SPARK_HOME/bin/spark-class org.apache.spark.deploy"
ray="ray start --num-cpus=1 --object-store-memory=268435456 --disable-usage-stats"

printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$(hostname)" >"$private/hosts"
mount --bind "$private/hosts" /etc/hosts
unshare --net --mount sleep infinity &
other=$!
on_b() { nsenter --target $other --net --mount "$@"; }
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
ip link add to-b type veth peer name to-a netns $other
ip -batch - <<<$'link set lo up\nlink set to-b up\n'"address add $a/24 dev to-b"
on_b ip -batch - <<<$'link set lo up\nlink set to-a up\n'"address add $b/24 dev to-a"
for folder; do on_b mount -t tmpfs none "$folder"; done

mkdir "$private/s3"
weed server -dir="$private/s3" -ip=$a -s3 -s3.port.iceberg=0 -master.telemetry=false \
  -master.volumeSizeLimitMB=1024 -volume.max=100 -s3.config="$S3_KEYS" \
  -filer.localSocket="$private/filer" -s3.localSocket="$private/s3.sock" &
$spark.master.Master --host $a --webui-port 0 &
on_b $spark.worker.Worker --host $b --cores 1 --memory 2g --work-dir "$private" spark://$a:7077 &
$ray --head --node-ip-address=$a --temp-dir="$private"
on_b $ray --address=$a:6379 --node-ip-address=$b
echo s3.bucket.create -name thaw | weed shell -master=$a:9333
touch "$private/up"
wait
