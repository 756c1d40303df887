#!/bin/bash
# Replays what AL2's bootstrap does to containerd and kubelet. It takes --containerd-config-file FILE,
# --pause-container-account ID, --pause-container-version TAG, and PAUSE_CONTAINER_IMAGE.
set -euo pipefail
cd /etc/eks/containerd
account=602401143452 version=3.5
while [ $# -gt 0 ]; do
  case $1 in
  --containerd-config-file) cp "$2" containerd-config.toml ;;
  --pause-container-account) account=$2 ;;
  --pause-container-version) version=$2 ;;
  *) exit 2 ;;
  esac
  shift 2
done

sed -i "s,SANDBOX_IMAGE,${PAUSE_CONTAINER_IMAGE:-$account.dkr.ecr.us-west-2.amazonaws.com/eks/pause}:$version,g" containerd-config.toml
# If the two are equal, kubelet lacks a unit that it requires.
if ! cmp -s containerd-config.toml /etc/containerd/config.toml; then
  cp containerd-config.toml /etc/containerd/config.toml
  cp sandbox-image.service /etc/systemd/system/
  systemctl daemon-reload
  systemctl -q enable containerd sandbox-image
  systemctl restart sandbox-image containerd
fi
containerd config dump >/dev/null

cp kubelet-containerd.service /etc/systemd/system/kubelet.service
systemctl daemon-reload
systemctl -q enable kubelet
systemctl start kubelet
