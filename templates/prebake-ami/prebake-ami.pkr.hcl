# An EKS node on Amazon Linux 2023, with no build instance. Packer must run as root, on Linux of the nodes' architecture.
# Build with: prebake lock && sudo -E packer init . && sudo -E packer build .

packer {
  required_plugins {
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

locals {
  machine = { amd64 = "x86_64", arm64 = "arm64" }[var.arch]
}

source "prebake-ami" "node" {
  region     = var.region
  source_ami = "ssm:/aws/service/eks/optimized-ami/${var.kubernetes_version}/amazon-linux-2023/${local.machine}/standard/recommended/image_id"
  ami_name   = "eks-al2023-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  tags       = { "prebake/kubernetes" = var.kubernetes_version }

  spec_file = "${path.root}/prebake.yaml"
  locked    = true # commit the prebake.lock that `prebake lock` writes
}

build {
  sources = ["source.prebake-ami.node"]

  post-processor "manifest" {}
}
