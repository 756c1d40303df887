# Every key of format version 1.
version: 1
pause:
  source: 602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause:3.10
  name: localhost/kubernetes/pause
  adopt: false
  aliases: [registry.k8s.io/pause:3.10]
  eks_regions: [eu-west-1]
platforms: [linux/arm64, linux/amd64]
images:
  - registry.k8s.io/kube-proxy:v1.34.3
  - source: 602401143452.dkr.ecr.us-west-2.amazonaws.com/amazon-k8s-cni:v1.20.5
    eks_regions: [all]
    aliases: [example.com/cni:v1.20.5]
    pin: true
    unpack: false
  - oci-archive:build/agent.tar:agent:1
registries:
  - host: docker.io
    mirrors: [mirror.example.com/hub]
    proxy: http://proxy.example.com:3128
  - host: mirror.example.com
    ca_file: certs/ca.pem
    cert_file: certs/client.pem
    key_file: certs/client.key
  - host: lab.example.com:5000
    plain_http: true
  - host: 602401143452.dkr.ecr.us-west-2.amazonaws.com
    aws_profile: builds
    aws_role_arn: arn:aws:iam::111122223333:role/pull
    aws_external_id: "0042"
