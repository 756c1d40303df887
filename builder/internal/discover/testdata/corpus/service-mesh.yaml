# A chart's values inside a ConfigMap, with names that are split over keys.
# image: registry.example.com/mesh/control:v3.0
# image: registry.example.com/mesh/agent:v3.0
# image: registry.example.com/mesh/proxy:3.0.4
# image: registry.example.com/mesh/cni:3.0.4
# image: registry.example.com/mesh/policy-controller:v3.0
# image: registry.example.com/mesh/policy-agent:v1.1
# image: quay.io/acme/tracing/collector:0.110.0
# image: acme/dashboards:11.2.0
# missed: registry.example.com/mesh/debug:v3.0
# missed: registry.example.com/mesh/gateway:v3.0
apiVersion: apps/v1
kind: Deployment
metadata: {name: control}
spec:
  template:
    spec:
      containers:
        - name: control
          image: registry.example.com/mesh/control:v3.0
          args: [--policy-controller=registry.example.com/mesh/policy-controller:v3.0]
          env:
            - {name: AGENT_IMAGE, value: registry.example.com/mesh/agent}
            - {name: POLICY_IMAGE, value: "registry.example.com/mesh/policy-agent:v1.1"}
        - {name: agent, image: "registry.example.com/mesh/agent:v3.0"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: mesh-values}
data:
  settings: |
    debugImage: registry.example.com/mesh/debug
    gatewayImage: registry.example.com/mesh/gateway
    meshVersion: v3.0
  values.yaml: |
    global: {hub: registry.example.com/mesh, tag: 3.0.4}
    proxy: {image: proxy}
    cni: {image: cni}
  tracing.json: |
    {"image": {"registry": "quay.io", "repository": "acme/tracing/collector", "tag": "0.110.0"}, "endpoint": "collector.mesh:4317"}
  dashboards.toml: |
    # image = "acme/dashboards:10.0.0"
    image = "acme/dashboards:11.2.0"
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: {name: headers}
spec: {url: "ghcr.io/acme/filters/headers:1.4.0"}
