#!/bin/bash
# cluster.sh cluster NODES: the first process of a throwaway Kubernetes cluster. cluster.py starts it.
# It runs in the cluster's folder, in new mount, pid and network namespaces, so everything ends when it does.
set -euo pipefail
folder=$PWD address=10.244.0.1

spawn() { "${@:2}" >"$folder/log/$1.log" 2>&1 </dev/null & }
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }
# The kubelet, containerd and CNI have these paths built in.
private_paths() { for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done; }

# Every pod needs a "pause" image, which only sleeps.
pause_image() (
    mkdir -p pause/bin && cd pause && cp "$BUSYBOX" bin/sleep && tar -cf layer.tar bin
    digest=$(sha256sum <layer.tar | cut -c-64)
    cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {"User": "65535", "Cmd": ["/bin/sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -cf ../pause.tar manifest.json config.json layer.tar
)

cluster() {
    mount --bind -o ro /proc/sys /proc/sys # so that nothing here changes a setting of the machine's kernel
    private_paths
    ip link set lo up
    ip link add cni0 address 02:00:0a:f4:00:01 type bridge
    ip address add $address/16 dev cni0
    ip link set cni0 up
    pause_image
    spawn etcd etcd --data-dir=etcd --unsafe-no-fsync
    spawn apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$address \
        --authorization-mode=RBAC --tls-cert-file=tls.crt --tls-private-key-file=tls.key --client-ca-file=tls.crt \
        --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key --kubelet-preferred-address-types=InternalIP \
        --service-account-key-file=tls.key --service-account-signing-key-file=tls.key \
        --service-account-issuer=https://test.invalid --service-cluster-ip-range=10.96.0.0/24
    await kubectl get --raw /readyz
    local alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
    spawn controllers kube-controller-manager "${alone[@]}" --service-account-private-key-file=tls.key \
        --root-ca-file=tls.crt --flex-volume-plugin-dir="$folder/flex"
    spawn scheduler kube-scheduler "${alone[@]}"
    for number in $(seq "$1"); do spawn "node$number" unshare --mount --propagation private bash "$0" node "$number"; done
    while true; do sleep 3600 & wait $!; done # the first process reaps the others
}

node() {
    local own=$folder/node$1
    mkdir -p "$own/cni"
    private_paths
    # The kubelet exits unless it reads these values. It gets them from plain files, and the kernel's stay as they are.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        echo "${setting#*=}" >"$own/${setting//\//.}"
        mount --bind -o ro "$own/${setting//\//.}" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
    # No isGateway and no ipMasq, which would switch on forwarding and add firewall rules.
    cat >"$own/cni/10.conflist" <<END
{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local",
  "ranges": [[{"subnet": "10.244.0.0/16", "rangeStart": "10.244.$1.2", "rangeEnd": "10.244.$1.250"}]]}}]}
END
    cat >"$own/containerd.toml" <<END
version = 3
root = "$own/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]
grpc.address = "$own/containerd.sock"
[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = "localhost/pause:1"
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
cni = { bin_dirs = ["$CNI_PLUGINS"], conf_dir = "$own/cni" }
END
    cat >"$own/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix://$own/containerd.sock
authentication: {x509: {clientCAFile: $folder/tls.crt}}
port: $((10249 + $1))
healthzPort: 0
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP/node$1
failSwapOn: false
makeIPTablesUtilChains: false
hairpinMode: none
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
podLogsDir: $own/logs
volumePluginDir: $own/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 1Gi, imagefs.available: 1Gi}
END
    spawn "containerd$1" containerd --config "$own/containerd.toml"
    await ctr --address "$own/containerd.sock" version
    ctr --address "$own/containerd.sock" --namespace k8s.io images import pause.tar
    exec kubelet --config="$own/kubelet.yaml" --kubeconfig="$KUBECONFIG" --root-dir="$own/kubelet" --cert-dir="$own/pki" \
        --hostname-override="node$1" --node-ip=$address
}

"$@"
