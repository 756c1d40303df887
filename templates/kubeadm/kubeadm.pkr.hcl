# A kubeadm node that can join, or start a control plane, with no registry.
# Make images.txt with: kubeadm config images list --kubernetes-version v1.34.3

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

# SSM names the AMI that its maker recommends. A search by name can find one that is not yet released.
data "amazon-parameterstore" "source" {
  region = var.region
  name   = "/aws/service/canonical/ubuntu/server/24.04/stable/current/${var.arch}/hvm/ebs-gp3/ami-id"
}

source "amazon-ebs" "node" {
  region        = var.region
  source_ami    = data.amazon-parameterstore.source.value
  ami_name      = "kubeadm-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ubuntu"

  ssh_clear_authorized_keys = true

  # gp3's default of 125 MiB/s would slow the bake. The new AMI inherits these figures, and AWS charges for them by the hour.
  launch_block_device_mappings {
    device_name           = "/dev/sda1"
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

  # Install kubelet and kubeadm here too. Whatever writes containerd's config must come before prebake.
  provisioner "shell" {
    inline = [
      "cloud-init status --wait || true",
      "sudo apt-get update",
      "sudo apt-get install -y containerd",
      "sudo mkdir -p /etc/containerd",
      "containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' | sudo tee /etc/containerd/config.toml >/dev/null",
    ]
  }

  provisioner "prebake" {
    # kubeadm warns unless containerd's sandbox image has the name that it expects.
    pause_image = "registry.k8s.io/pause:3.10.1"
    pause_name  = "registry.k8s.io/pause:3.10.1"
    images_from = ["${path.root}/images.txt"]
  }

  provisioner "shell" {
    inline = ["sudo truncate -s 0 /etc/machine-id"] # so that each node makes its own
  }
}
