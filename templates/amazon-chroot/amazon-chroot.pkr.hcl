# Bakes a mounted copy of an AMI, with no build instance. Run it as root on an EC2 instance of the
# AMI's architecture. No sandbox can start in a chroot, so the build proves the image only.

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

variable "source_ami" {
  type        = string
  description = "An AMI that has containerd"
}

variable "boot_mode" {
  type        = string
  description = "That of the source AMI: aws ec2 describe-images --image-ids AMI --query 'Images[].BootMode'"
}

source "amazon-chroot" "node" {
  source_ami              = var.source_ami
  ami_name                = "node-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  ami_virtualization_type = "hvm"

  # This builder copies none of these from the source AMI. Set tpm_support too, if the source has it.
  boot_mode     = var.boot_mode
  imds_support  = "v2.0"
  ena_support   = true
  sriov_support = true

  # On a Nitro host the volume shows up under another name than it is attached by: this one, if the host has one disk.
  device_path      = "/dev/sdf"
  nvme_device_path = "/dev/nvme1n1p"
  # For an XFS root that comes from the same AMI as the host's, add: mount_options = ["nouuid"]

  # Packer's own limit is 30 minutes, which the snapshot of a large bake can exceed. This allows four hours.
  aws_polling {
    delay_seconds = 10
    max_attempts  = 1440
  }
}

build {
  sources = ["source.amazon-chroot.node"]

  provisioner "prebake" {}
}
