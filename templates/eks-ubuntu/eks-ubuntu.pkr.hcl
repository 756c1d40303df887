# An EKS node on Canonical's Ubuntu 24.04 image.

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
  default = "1.34"
}

source "amazon-ebs" "node" {
  region        = var.region
  ami_name      = "eks-ubuntu-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ubuntu"

  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = "ubuntu-eks/k8s_${var.kubernetes_version}/images/hvm-ssd-gp3/ubuntu-noble-24.04-${var.arch}-server-*" }
    owners      = ["099720109477"]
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
