# A snapshot of a data volume that holds the images in images.txt. Build with: packer init . && packer build .
# The instance only lends its containerd and its kernel, and no AMI is made.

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

variable "layout" {
  type        = string
  default     = "bottlerocket"
  description = "bottlerocket, or containerd for a disk to mount at /var/lib/containerd"
}

variable "size" {
  type        = number
  default     = 20
  description = "In GiB. If that is too small, the build says what would do."
}

variable "device" {
  type        = string
  default     = "/dev/sdf"
  description = "Amazon Linux links this name to the volume's NVMe device."
}

# The EKS image has containerd and xfsprogs.
data "amazon-parameterstore" "source" {
  region = var.region
  name   = "/aws/service/eks/optimized-ami/${var.kubernetes_version}/amazon-linux-2023/${var.arch == "amd64" ? "x86_64" : var.arch}/standard/recommended/image_id"
}

source "amazon-ebsvolume" "data" {
  region        = var.region
  source_ami    = data.amazon-parameterstore.source.value
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ec2-user"

  # Packer's own limit is 30 minutes, which the snapshot of a large bake can exceed. This allows four hours.
  aws_polling {
    delay_seconds = 10
    max_attempts  = 1440
  }

  ebs_volumes {
    device_name           = var.device
    volume_type           = "gp3"
    volume_size           = var.size
    throughput            = 500
    iops                  = 3000
    delete_on_termination = true # only the snapshot stays
    snapshot_volume       = true
    snapshot_tags         = { "prebake/layout" = var.layout, "prebake/arch" = var.arch }
  }
}

build {
  sources = ["source.amazon-ebsvolume.data"]

  provisioner "prebake" {
    images_from = ["${path.root}/images.txt"]
    device      = var.device
    layout      = var.layout
  }
}
