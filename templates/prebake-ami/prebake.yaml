version: 1
pause:
  source: public.ecr.aws/eks-distro/kubernetes/pause:3.10
platforms: [linux/amd64, linux/arm64]
images: [] # `prebake suggest` lists those of a cluster that are worth baking
