#!/bin/sh
exec /usr/local/share/eks/bootstrap.sh "$@"
