package builder

import "time"

// VerifyOptions are the options of [Verify].
type VerifyOptions struct {
	Node
	Reporting
	Mode VerifyMode
}

// DiagnoseOptions are the options of [Diagnose].
type DiagnoseOptions struct {
	Node
	Reporting
}

// Severity says how bad a finding is.
type Severity string

const (
	// SeverityError is for what stops pods now, or at the next boot.
	SeverityError Severity = "error"
	// SeverityWarning is for what may stop them later.
	SeverityWarning Severity = "warning"
)

// Finding is one thing that is wrong with a node.
type Finding struct {
	// ID never changes. docs/troubleshooting.md lists them.
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Evidence string   `json:"evidence"`
	// Fix is the command that mends it, or where none can, what to do.
	Fix string `json:"fix"`
}

// Diagnosis is the result of [Diagnose].
type Diagnosis struct {
	// Healthy is true if no finding is an error.
	Healthy bool `json:"healthy"`
	// Baked is whether the node has a receipt.
	Baked bool `json:"baked"`
	// Flavor, Containerd, Running, SandboxImage and Snapshotter are empty if the config cannot be read.
	Flavor       Flavor `json:"flavor"`
	Containerd   string `json:"containerd"`
	Running      bool   `json:"running"`
	SandboxImage string `json:"sandbox_image"`
	Snapshotter  string `json:"snapshotter"`
	// Repairs counts the images that have been restored on this node.
	Repairs    int       `json:"repairs"`
	LastRepair time.Time `json:"last_repair,omitzero"`
	// Findings has the errors first.
	Findings []Finding `json:"findings"`
}

// RepairOptions are the options of [Repair].
type RepairOptions struct {
	Node
	Reporting
	// StartHook makes it containerd's start hook: it restores only the pause image, gives up after
	// 15 seconds, and does nothing while an install is under way.
	StartHook bool
}

// RepairResult lists the images that needed a repair.
type RepairResult struct {
	Repairs []ImageRepair `json:"repairs"`
}

// ImageRepair is the fate of one image.
type ImageRepair struct {
	Image string `json:"image"`
	// Found says what was wrong.
	Found    string `json:"found"`
	Restored bool   `json:"restored"`
	// Error says why it was not restored.
	Error string `json:"error,omitempty"`
}

// WatchOptions are the options of [Watch].
type WatchOptions struct {
	Node
	Reporting
}

// ForgetOptions are the options of [Forget].
type ForgetOptions struct {
	Node
	Reporting
}

// ForgetResult lists the images that were released.
type ForgetResult struct {
	Images []InstalledImage `json:"images"`
}

// UninstallOptions are the options of [Uninstall].
type UninstallOptions struct {
	Node
	Reporting
	// Force goes back to the old sandbox image even if the node does not have it.
	Force bool
}

// UninstallResult says what [Uninstall] did.
type UninstallResult struct {
	// Changed is false if the node was not baked.
	Changed   bool       `json:"changed"`
	Edits     []FileEdit `json:"edits"`
	Restarted bool       `json:"restarted"`
	// Left describes our edits that stay, because someone has changed their key since.
	Left []string `json:"left"`
}
