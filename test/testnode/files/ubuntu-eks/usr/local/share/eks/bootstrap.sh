#!/bin/bash
# Replays what Ubuntu's bootstrap does to containerd. It takes --nvidia.
set -euo pipefail
cd /usr/local/share/eks
template=containerd-config.toml
[ "${1:-}" != --nvidia ] || template=nvidia-runtime-config.toml
mkdir -p /etc/containerd
sed 's,SANDBOX_IMAGE,602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause:3.5,g' "$template" >/etc/containerd/config.toml
systemctl restart containerd
./pull-sandbox-image.sh
