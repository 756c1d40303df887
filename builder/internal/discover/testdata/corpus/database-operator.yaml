# An operator that names what it starts in flags, variables and the defaults of its CRD.
# image: ghcr.io/acme/db-operator:1.8.2
# image: ghcr.io/acme/db-backup:0.9.1
# image: acme/db-exporter:v0.15.0
# image: acme/pooler:1.23
# image: quay.io/acme/wal-shipper@sha256:3f1c9a7be2d04a6c8e5b7d9f0a1c2e3b4d5f60718293a4b5c6d7e8f9a0b1c2d3
# image: postgres:16.4
# image: acme/log-router:2.2
# image: busybox:latest
# image: acme/token-refresher:blue
# image: ghcr.io/acme/db-restore:0.9.1
# image: acme/admin-ui:8.12
# missed: acme/tuner:blue
apiVersion: apps/v1
kind: Deployment
metadata: {name: db-operator}
spec:
  template:
    spec:
      containers:
        - name: manager
          image: ghcr.io/acme/db-operator:1.8.2
          args:
            - --backup-image=ghcr.io/acme/db-backup:0.9.1
            - --exporter
            - acme/db-exporter:v0.15.0
            - --tuner=acme/tuner:blue
            - --metrics-bind-address=127.0.0.1:8080
            - --peer=db-0.db.default.svc:5432
            - --leader-election-id=db.acme.io/leader
            - --toleration=acme.io/database:NoSchedule
            - --excluded-images=acme/legacy:1.0
            - --image-pull-policy=IfNotPresent
          env:
            - {name: POOLER_IMAGE_REPOSITORY, value: acme/pooler}
            - {name: POOLER_IMAGE_TAG, value: "1.23"}
            - {name: RELATED_IMAGE_WAL, value: "quay.io/acme/wal-shipper@sha256:3f1c9a7be2d04a6c8e5b7d9f0a1c2e3b4d5f60718293a4b5c6d7e8f9a0b1c2d3"}
            - {name: TOKEN_REFRESHER_IMAGE, value: "acme/token-refresher:blue"}
            - {name: RELEASE, value: 0.9.1}
            - {name: RESTORE_IMG, value: "ghcr.io/acme/db-restore:$(RELEASE)"}
            - {name: CACHE, value: "redis:6379"}
            - {name: IMAGE_REGISTRY_AUTH, value: "robot:hunter2"}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.acme.io}
spec:
  versions:
    - schema:
        openAPIV3Schema:
          properties:
            spec:
              properties:
                imageName: {default: "postgres:16.4", description: "For example postgres:15.2"}
                sidecar: {default: "acme/log-router:2.2"}
                initImage: {default: busybox}
                backupWindow: {default: "02:30"}
---
apiVersion: acme.io/v1
kind: Database
metadata: {name: orders}
spec:
  console:
    image: {repository: acme/admin-ui, tag: "8.12", pullPolicy: IfNotPresent}
status:
  image: postgres:16.1
