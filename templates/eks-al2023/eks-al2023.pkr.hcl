# An EKS node on Amazon Linux 2023. Build with: prebake lock && packer init . && packer build -var arch=arm64 .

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

# Resolved before an instance is launched, so a wrong name fails in seconds.
data "prebake-images" "node" {
  platforms = ["linux/${var.arch}"]
  spec_file = "${path.root}/prebake.yaml"
  locked    = true # commit the prebake.lock that `prebake lock` writes
}

locals {
  machine = { amd64 = "x86_64", arm64 = "arm64" }[var.arch]
}

source "amazon-ebs" "node" {
  region        = var.region
  ami_name      = "eks-al2023-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ec2-user"

  ssh_clear_authorized_keys = true

  tags = {
    "prebake/kubernetes" = var.kubernetes_version
    "prebake/images"     = data.prebake-images.node.digest
  }

  source_ami_filter {
    filters     = { name = "amazon-eks-node-al2023-${local.machine}-standard-${var.kubernetes_version}-v*" }
    owners      = ["amazon"]
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "prebake" {
    spec_file   = "${path.root}/prebake.yaml"
    digests     = data.prebake-images.node.digests # bake the very digests that the tag stands for
    report_file = "prebake-${var.arch}.json"
  }

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
