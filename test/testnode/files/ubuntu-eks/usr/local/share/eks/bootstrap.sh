#!/bin/bash
# Replays what Ubuntu's bootstrap does to containerd. It takes --nvidia, and PAUSE_CONTAINER_IMAGE.
set -euo pipefail
cd /usr/local/share/eks
pause=${PAUSE_CONTAINER_IMAGE:-602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause}:3.5
mkdir -p /etc/containerd /var/snap/kubelet-eks/current
if [ "${1:-}" = --nvidia ]; then
  cp nvidia-runtime-config.toml /etc/containerd/config.toml
  systemctl restart containerd
else
  sed "s,SANDBOX_IMAGE,$pause,g" containerd-config.toml >/etc/containerd/config.toml
  systemctl restart containerd
  ./pull-sandbox-image.sh
fi
echo '--container-runtime-endpoint="unix:///run/containerd/containerd.sock"' >/var/snap/kubelet-eks/current/args
