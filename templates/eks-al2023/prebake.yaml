version: 1
pause:
  source: public.ecr.aws/eks-distro/kubernetes/pause:3.10
platforms: [linux/amd64, linux/arm64]
images:
  # Use the versions that your cluster runs: prebake images lists them from manifests.
  - source: 602401143452.dkr.ecr.us-west-2.amazonaws.com/amazon-k8s-cni:v1.20.5
    eks_regions: [all]
