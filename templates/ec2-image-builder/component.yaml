# An EC2 Image Builder component. Put the linux prebake program, your prebake.yaml and its prebake.lock in S3 first.
# The instance profile must be able to read them, and to pull the images.
name: prebake
description: Bakes container images into containerd, and proves that a sandbox starts.
schemaVersion: 1.0

parameters:
  - Program:
      type: string
      description: S3 URI of the prebake program for the instance's architecture.
  - Spec:
      type: string
      description: S3 URI of prebake.yaml.
  - Lock:
      type: string
      description: S3 URI of prebake.lock.

phases:
  - name: build
    steps:
      # S3Download makes no folders.
      - name: MakeFolder
        action: ExecuteBash
        inputs:
          commands: [mkdir -p /var/lib/prebake-staging]
      - name: Download
        action: S3Download
        inputs:
          - source: "{{ Program }}"
            destination: /var/lib/prebake-staging/prebake
          - source: "{{ Spec }}"
            destination: /var/lib/prebake-staging/prebake.yaml
          - source: "{{ Lock }}"
            destination: /var/lib/prebake-staging/prebake.lock
      - name: MakeExecutable
        action: SetFilePermissions
        inputs:
          - path: /var/lib/prebake-staging/prebake
            permissions: "0755"
      - name: Bake
        action: ExecuteBinary
        inputs:
          path: /var/lib/prebake-staging/prebake
          arguments: [bake, --locked, -f, /var/lib/prebake-staging/prebake.yaml]
      - name: Clean
        action: DeleteFolder
        inputs:
          - path: /var/lib/prebake-staging
            force: true

  # This phase runs on a new instance of the finished image.
  - name: test
    steps:
      - name: Verify
        action: ExecuteBinary
        inputs:
          path: /usr/local/bin/prebake
          arguments: [verify]
