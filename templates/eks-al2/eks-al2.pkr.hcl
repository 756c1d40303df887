# An EKS node on Amazon Linux 2, whose last Kubernetes version is 1.32.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
    prebake = {
      source  = "github.com/packerpluginprebake/prebake"
      version = ">= 0.1.0"
    }
  }
}

variable "region" {
  type    = string
  default = "us-west-2"
}

variable "arch" {
  type        = string
  default     = "amd64"
  description = "amd64 or arm64"
}

variable "kubernetes_version" {
  type    = string
  default = "1.32"
}

locals {
  family = { amd64 = "amazon-eks-node", arm64 = "amazon-eks-arm64-node" }[var.arch]
}

source "amazon-ebs" "node" {
  region        = var.region
  ami_name      = "eks-al2-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ec2-user"

  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = "${local.family}-${var.kubernetes_version}-v*" }
    owners      = ["amazon"]
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "prebake" {}

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
