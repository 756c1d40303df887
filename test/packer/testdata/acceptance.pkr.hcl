packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type    = string
  default = "us-west-2"
}

locals {
  nodes = {
    al2023-amd64 = { user = "ec2-user", type = "m6i.large", owner = "amazon", name = "amazon-eks-node-al2023-x86_64-standard-1.34-v*" }
    al2023-arm64 = { user = "ec2-user", type = "m6g.large", owner = "amazon", name = "amazon-eks-node-al2023-arm64-standard-1.34-v*" }
    al2-amd64    = { user = "ec2-user", type = "m6i.large", owner = "amazon", name = "amazon-eks-node-1.32-v*" }
    ubuntu-amd64 = { user = "ubuntu", type = "m6i.large", owner = "099720109477", name = "ubuntu-eks/k8s_1.34/images/*/ubuntu-noble-24.04-amd64-server-*" }
  }
}

source "amazon-ebs" "node" {
  region          = var.region
  ami_name        = "prebake-acceptance"
  skip_create_ami = true
  ssh_pty         = true
}

build {
  dynamic "source" {
    for_each = local.nodes
    labels   = ["amazon-ebs.node"]
    content {
      name          = source.key
      ssh_username  = source.value.user
      instance_type = source.value.type
      source_ami_filter {
        filters     = { name = source.value.name }
        owners      = [source.value.owner]
        most_recent = true
      }
    }
  }

  provisioner "prebake" {
    images = ["602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause:3.5"] # needs an ECR token
  }

  provisioner "shell" {
    inline            = ["sudo systemctl reboot"]
    expect_disconnect = true
    skip_clean        = true
  }

  provisioner "shell" {
    pause_before = "60s"
    inline       = ["sudo /usr/local/bin/prebake verify"]
  }
}
