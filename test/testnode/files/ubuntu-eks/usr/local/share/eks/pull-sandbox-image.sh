#!/bin/bash
set -eu
image=$(sed -n 's/^sandbox_image *= *"\(.*\)"/\1/p' /etc/containerd/config.toml)
if ctr -n k8s.io images ls -q | grep -F "$image"; then exit; fi
touch /var/log/ecr-was-called
ctr -n k8s.io images pull "$image"
