# Models are written like images, and some are kept in registries.
# image: registry.example.com/ml/server:0.6.3
# image: registry.example.com/ml/loader:1.2
# image: registry.example.com/ml/runtime:24.08
# image: registry.example.com/ml/models/ranker:4
# image: acme/model-sidecar:2.0
# image: acme/embedder:1.1
# image: acme/metrics-adapter:v0.12.0
# invented: acme/summariser:v2
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  template:
    spec:
      containers:
        - name: server
          image: registry.example.com/ml/server:0.6.3
          args:
            - --model=acme/scorer:v7
            - --served-model-name
            - acme/scorer:v7.1
            - --draft-model=registry.example.com/ml/tiny:1.0
            - --model-loader-image=registry.example.com/ml/loader:1.2
            - --fallback=acme/summariser:v2
            - --adapter=acme/metrics-adapter:v0.12.0
          env:
            - {name: MODEL_ID, value: "acme/translator:1.5"}
            - {name: MODEL_SERVER, value: "registry.example.com/ml/runtime:24.08"}
            - {name: PRELOAD, value: "hf.co/acme/chat-gguf:latest,registry.ollama.ai/library/tiny:3.1"}
            - {name: WEIGHTS_URI, value: "ghcr.io/acme/weights:2024-11"}
      volumes:
        - name: ranker
          image: {reference: "registry.example.com/ml/models/ranker:4"}
---
apiVersion: acme.io/v1
kind: Predictor
metadata: {name: search}
spec:
  models: ["acme/speller:v1", "acme/tagger:v3"]
  model: {repository: acme/reranker, tag: v5, sidecar: "acme/model-sidecar:2.0"}
  images: {model: "acme/embedder:1.1"}
