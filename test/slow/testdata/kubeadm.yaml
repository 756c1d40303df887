apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 192.0.2.1
nodeRegistration:
  name: node
  kubeletExtraArgs: [{name: node-ip, value: 192.0.2.1}]
  # About the test machine. The check that every image is present stays.
  ignorePreflightErrors:
    - SystemVerification
    - Swap
    - NumCPU
    - FileContent--proc-sys-net-ipv4-ip_forward
    - FileExisting-ip
    - FileExisting-iptables
skipPhases: [addon] # the node has no pod network
patches: {directory: /root/patches}
timeouts: {controlPlaneComponentHealthCheck: 10m, kubeletHealthCheck: 10m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
etcd:
  local: {imageTag: 3.4.16-0}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
