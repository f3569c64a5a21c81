#!/bin/bash
# The node's first process. node.sh starts it, and everything here happens inside the node's namespaces.
[[ $$ == 1 ]] || exit 1
set -ex
dir=$1 kubernetes=$2 programs=$3
state=$dir/state log=$dir/state/log
address=10.200.0.1 services=10.96.0.0/16 pods=10.244.0.0/22
conf=/etc/kubernetes pki=/etc/kubernetes/pki
export PATH=$programs:$dir/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/home KUBECONFIG=$conf/super-admin.conf

# wait_for COMMAND... repeats a command until it succeeds, for up to three minutes.
wait_for() {
	for _ in $(seq 360); do
		"$@" >/dev/null 2>&1 && return
		sleep 0.5
	done
	return 1
}

# Whatever Kubernetes writes to goes into the state directory, or into memory.
hostname node
mount -n -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /opt
mount -t tmpfs tmpfs /usr/libexec
mkdir "$HOME"
mount --bind "$state/varlib" /var/lib
mount --bind "$state/varlog" /var/log
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$state/etc,workdir=$state/etcwork" /etc
rm -f /etc/resolv.conf
: >/etc/resolv.conf
printf '127.0.0.1 localhost\n%s node\n' $address >/etc/hosts

# /sys is read-only, and shows only this network namespace and the node's own cgroups.
umount -R /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
	mkdir /sys/fs/cgroup/$controller
	mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
done
mkdir /sys/fs/cgroup/systemd
mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd

# /proc/sys is read-only but for net/. The kubelet finds the six values that it wants in plain files.
mkdir /run/net
mount --bind /proc/sys/net /run/net
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
mount --move /run/net /proc/sys/net
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=/run/sysctl.$(basename "${setting%=*}")
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
# The tree was made private first, so this shares nothing with the host.
mount --make-rshared /

# There is no default route, and no DNS.
ip link set lo up
ip link add node0 type bridge
ip addr add $address/24 dev node0
ip link set node0 up
ip route add $services dev node0
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /etc/cni/net.d /etc/containerd
cat >/etc/cni/net.d/10.conflist <<END
{"cniVersion":"0.4.0","name":"pods","plugins":[{"type":"ptp","ipMasq":false,"ipam":{"type":"host-local","subnet":"$pods","routes":[{"dst":"0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs","io.containerd.snapshotter.v1.btrfs","io.containerd.snapshotter.v1.zfs","io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "pause:1"
  # The node may lack CAP_SYS_RESOURCE, so nothing asks for a negative OOM score.
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$dir/k8s/lib/cni"
END
containerd >"$log/containerd" 2>&1 &

cat >/run/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $address}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$kubernetes
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $services}
END
kubeadm init phase certs all --config /run/kubeadm.yaml >"$log/kubeadm" 2>&1
kubeadm init phase kubeconfig all --config /run/kubeadm.yaml >>"$log/kubeadm" 2>&1

# From Kubernetes 1.38 the node runs the signer kubernetes.io/service-serving, with the cluster's CA.
gate=() signer=()
if kube-controller-manager --help | grep -q -e --service-serving-signer-cert; then
	gate=(--feature-gates=KubeServingCertificatesSigner=true)
	signer=(--service-serving-signer-cert=$pki/ca.crt --service-serving-signer-key=$pki/ca.key --service-serving-trust-bundle=$pki/ca.crt)
fi

etcd --data-dir /run/etcd >"$log/etcd" 2>&1 &
kube-apiserver "${gate[@]}" --etcd-servers=http://127.0.0.1:2379 --advertise-address=$address --service-cluster-ip-range=$services \
	--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --client-ca-file=$pki/ca.crt \
	--tls-cert-file=$pki/apiserver.crt --tls-private-key-file=$pki/apiserver.key \
	--kubelet-client-certificate=$pki/apiserver-kubelet-client.crt --kubelet-client-key=$pki/apiserver-kubelet-client.key \
	--kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc \
	--service-account-key-file=$pki/sa.pub --service-account-signing-key-file=$pki/sa.key \
	--proxy-client-cert-file=$pki/front-proxy-client.crt --proxy-client-key-file=$pki/front-proxy-client.key \
	--requestheader-group-headers=X-Remote-Group --requestheader-extra-headers-prefix=X-Remote-Extra- \
	--requestheader-client-ca-file=$pki/front-proxy-ca.crt --requestheader-username-headers=X-Remote-User >"$log/apiserver" 2>&1 &
wait_for ctr version
for image in "$dir"/images/*.tar; do ctr -n k8s.io images import "$image"; done
wait_for kubectl get --raw /readyz
kubectl create clusterrolebinding kubeadm-admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins --user=kube-apiserver-kubelet-client

kube-controller-manager "${gate[@]}" "${signer[@]}" \
	--kubeconfig=$conf/controller-manager.conf --leader-elect=false --secure-port=0 --use-service-account-credentials \
	--root-ca-file=$pki/ca.crt --service-account-private-key-file=$pki/sa.key --node-monitor-grace-period=5m >"$log/controller-manager" 2>&1 &
kube-scheduler --kubeconfig=$conf/scheduler.conf --leader-elect=false --secure-port=0 >"$log/scheduler" 2>&1 &
cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $pki/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
protectKernelDefaults: true
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
localStorageCapacityIsolation: false
END
kubelet --config /run/kubelet.yaml --kubeconfig=$conf/kubelet.conf --node-ip=$address >"$log/kubelet" 2>&1 &
kube-proxy --kubeconfig=$conf/admin.conf --proxy-mode=iptables --cluster-cidr=$pods --conntrack-max-per-core=0 \
	--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0 >"$log/proxy" 2>&1 &
wait_for kubectl wait --for=condition=Ready --timeout=0 node/node
touch "$state/ready"

# This bounds the node's life. Meanwhile bash reaps orphans.
sleep 6000 &
wait $!
