#!/bin/sh
echo "This flavour is set up by nodeadm." >&2
exit 1
