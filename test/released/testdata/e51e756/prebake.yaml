version: 1
pause:
  source: registry.example.com/pause:3.10
  aliases: [registry.k8s.io/pause:3.10]
platforms: [linux/amd64]
images:
  - source: registry.example.com/app:1
    aliases: [example.com/alias:1]
    eks_regions: [eu-west-1]
  - source: registry.example.com/loose:1
    pin: false
    unpack: false
registries:
  - host: registry.example.com
    plain_http: true
