# containerd and a kubelet, until stdin closes. This is the first process of new namespaces, so
# every pod and mount ends with it. It runs in the node's folder.
set -eu
hostname node-1

# Only that folder can be written, and only the node's own cgroup is seen.
mount --no-mtab -t tmpfs run /run # first, since mount keeps notes there
mount --bind "$PWD" "$PWD"
cd "$PWD"
mkdir lib log
mount --bind lib /var/lib
mount --bind log /var/log
mount -o remount,bind,ro /
umount --recursive /sys/fs/cgroup
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /sys/fs/cgroup/node
echo $$ >/sys/fs/cgroup/node/cgroup.procs

# A kubelet sets these for the whole kernel, unless they already have its values.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --bind /dev/null /dev/kmsg
mount --make-rshared /

containerd --config containerd.toml >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$ADDRESS" >kubelet.log 2>&1 &
echo started
read -r _
