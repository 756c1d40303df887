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

# SSM names the AMI that its maker recommends. A search by name can find one that is not yet released.
data "amazon-parameterstore" "source" {
  region = var.region
  name   = "/aws/service/eks/optimized-ami/${var.kubernetes_version}/amazon-linux-2${var.arch == "amd64" ? "" : "-arm64"}/recommended/image_id"
}

source "amazon-ebs" "node" {
  region        = var.region
  source_ami    = data.amazon-parameterstore.source.value
  ami_name      = "eks-al2-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ec2-user"

  ssh_clear_authorized_keys = true

  # gp3's default of 125 MiB/s would slow the bake. The new AMI inherits these figures, and AWS charges for them by the hour.
  launch_block_device_mappings {
    device_name           = "/dev/xvda"
    volume_type           = "gp3"
    volume_size           = 20
    throughput            = 500
    iops                  = 3000
    delete_on_termination = true
  }

  # Packer's own limit is 30 minutes, which the snapshot of a large bake can exceed. This allows four hours.
  aws_polling {
    delay_seconds = 10
    max_attempts  = 1440
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "prebake" {}

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
