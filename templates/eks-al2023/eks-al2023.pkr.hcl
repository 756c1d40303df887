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

# SSM names the AMI that its maker recommends. A search by name can find one that is not yet released.
data "amazon-parameterstore" "source" {
  region = var.region
  name   = "/aws/service/eks/optimized-ami/${var.kubernetes_version}/amazon-linux-2023/${var.arch == "amd64" ? "x86_64" : var.arch}/standard/recommended/image_id"
}

source "amazon-ebs" "node" {
  region        = var.region
  source_ami    = data.amazon-parameterstore.source.value
  ami_name      = "eks-al2023-${var.kubernetes_version}-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ec2-user"

  ssh_clear_authorized_keys = true

  tags = {
    "prebake/kubernetes" = var.kubernetes_version
    "prebake/images"     = data.prebake-images.node.digest
  }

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

  provisioner "prebake" {
    spec_file   = "${path.root}/prebake.yaml"
    digests     = data.prebake-images.node.digests # bake the very digests that the tag stands for
    report_file = "prebake-${var.arch}.json"
  }

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
