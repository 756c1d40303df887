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

source "amazon-ebs" "node" {
  region        = var.region
  ami_name      = "kubeadm-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = { amd64 = "m6i.large", arm64 = "m6g.large" }[var.arch]
  ssh_username  = "ubuntu"

  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-${var.arch}-server-*" }
    owners      = ["099720109477"]
    most_recent = true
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
