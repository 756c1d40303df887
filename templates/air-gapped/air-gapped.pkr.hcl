# Bakes a bundle with no registry in reach of Packer or the instance. Where there is a network, run:
#   prebake fetch --locked -f prebake.yaml --platform linux/amd64 -o images.tar.zst
# and carry over the file, the checksum that it prints, and both plugins.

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
  type = string
}

variable "source_ami" {
  type        = string
  description = "An AMI that has containerd"
}

variable "subnet_id" {
  type = string
}

variable "bundle_sha256" {
  type = string
}

source "amazon-ebs" "node" {
  region        = var.region
  source_ami    = var.source_ami
  subnet_id     = var.subnet_id
  ami_name      = "node-${substr(var.bundle_sha256, 0, 12)}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = "m6i.large"
  ssh_username  = "ec2-user"

  ssh_clear_authorized_keys = true
  ssh_interface             = "private_ip"

  # Packer's own limit is 30 minutes, which the snapshot of a large bake can exceed. This allows four hours.
  aws_polling {
    delay_seconds = 10
    max_attempts  = 1440
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "prebake" {
    bundle        = "${path.root}/images.tar.zst"
    bundle_sha256 = var.bundle_sha256
    report_file   = "prebake.json"
  }

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
