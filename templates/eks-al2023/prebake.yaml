version: 1
pause:
  source: public.ecr.aws/eks-distro/kubernetes/pause:3.10
platforms: [linux/amd64, linux/arm64]
images_from: [images.txt]
