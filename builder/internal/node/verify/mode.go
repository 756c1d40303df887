// Package verify proves through CRI that a node can start a sandbox, and containers in it.
package verify

// Mode says how much to prove.
type Mode string

// The modes.
const (
	Auto       Mode = "auto"
	Containers Mode = "containers"
	Sandbox    Mode = "sandbox"
	Image      Mode = "image"
	None       Mode = "none"
)

// Proof is what a verification showed.
type Proof struct {
	Proved       Mode
	SandboxImage string
	Pinned       bool
	// Containers counts the images from which a container was created.
	Containers int
	// Unproved says, a sentence each, what could not be proved and why.
	Unproved []string
}
