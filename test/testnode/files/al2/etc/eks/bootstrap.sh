#!/bin/bash
# Replays what AL2's bootstrap does to containerd. It takes --containerd-config-file FILE.
set -euo pipefail
template=/etc/eks/containerd/containerd-config.toml
[ "${1:-}" != --containerd-config-file ] || cp "$2" "$template"
sed -i 's,SANDBOX_IMAGE,602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause:3.5,g' "$template"
if ! cmp -s "$template" /etc/containerd/config.toml; then
  cp "$template" /etc/containerd/config.toml
  systemctl restart containerd
fi
systemctl restart sandbox-image
