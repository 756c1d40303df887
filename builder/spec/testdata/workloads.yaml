---
# Source: chart/templates/empty.yaml
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    spec:
      initContainers:
        - &init
          name: init
          image: busybox
      containers:
        - name: web
          image: "nginx:1.27"
          env:
            - {name: image, value: not-an-image}
        - <<: *init
          name: sidecar
          imagePullPolicy: Never
      volumes:
        - name: model
          image: {reference: example.com/model:3, pullPolicy: Always}
status:
  containers:
    - image: reported:1
---
apiVersion: v1
kind: List
items:
  - kind: CronJob
    metadata: {name: nightly}
    spec:
      jobTemplate:
        spec:
          template:
            spec:
              containers:
                - {name: job, image: "example.com:5000/job:latest"}
  - kind: Pod
    metadata: {name: debug}
    spec:
      ephemeralContainers:
        - name: shell
          image: alpine@sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
spec:
  workerGroupSpecs:
    - template:
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.9.0
            - name: completed-by-the-operator
---
kind: ConfigMap
metadata:
  name: settings
data:
  image: not-an-image
  pod.yaml: |
    containers:
      - image: quoted:1
---
kind: CustomResourceDefinition
metadata:
  name: things.example.com
spec:
  default:
    containers:
      - image: schema:1
