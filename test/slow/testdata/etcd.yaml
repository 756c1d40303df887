# This etcd is older than /livez and /readyz.
spec:
  containers:
    - name: etcd
      livenessProbe: {httpGet: {path: /health}}
      readinessProbe: {httpGet: {path: /health}}
      startupProbe: {httpGet: {path: /health}}
