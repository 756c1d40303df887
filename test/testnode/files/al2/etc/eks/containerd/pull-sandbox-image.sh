#!/bin/bash
# Like the real one, it runs as shell each config line that has the key's name.
set -eu
eval "$(grep sandbox_image /etc/containerd/config.toml | tr -d ' ')"
if ! ctr -n k8s.io images ls -q | grep -F "$sandbox_image"; then
  touch /var/log/ecr-was-called
  exit 1
fi
