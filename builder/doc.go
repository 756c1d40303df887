// Package builder embeds container images in a machine image while it is built.
//
// Where there is a network, [Lock] resolves a spec and [Fetch] writes a bundle.
// On the node, as root and with no network, [Install] puts a bundle into containerd and proves
// that a sandbox starts. [Bake] does both. Afterwards [Diagnose] explains a node and [Repair]
// restores it from local disk.
//
// The zero value of every option is its default. Write options with field names: later
// releases add fields.
package builder
