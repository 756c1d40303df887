package builder

// InstallResult says what [Install] or [Bake] did, or in a dry run would do.
type InstallResult struct {
	Flavor Flavor `json:"flavor"`
	// Containerd is the version of the node's containerd.
	Containerd  string `json:"containerd"`
	Snapshotter string `json:"snapshotter"`
	PauseName   string `json:"pause_name"`
	// Images are those of the bake's group, and the pause image.
	Images []InstalledImage `json:"images"`
	// Released are the images of an earlier bake that no group wants any more.
	Released []ReleasedImage `json:"released"`
	// ReplacedPause is the sandbox image that the node had before, if that was another image.
	ReplacedPause *ReplacedImage `json:"replaced_pause,omitempty"`
	// Plan has a line for each change to the node, in order. A dry run lists the same lines as the run that follows it.
	Plan []string `json:"plan"`
	// Edits are the changes to containerd's config files and to the templates that they come from.
	Edits []FileEdit `json:"edits"`
	// Guard is whether the node will restore its images by itself.
	Guard bool `json:"guard"`
	// Changed is false if the node was already as asked.
	Changed bool `json:"changed"`
	// Restarted is whether containerd.service was restarted.
	Restarted bool         `json:"restarted"`
	DryRun    bool         `json:"dry_run"`
	Verified  VerifyResult `json:"verified"`
	Warnings  []string     `json:"warnings"`
}

// InstalledImage is an image on the node.
type InstalledImage struct {
	Source string `json:"source"`
	// Digest is that of the registry's index or manifest.
	Digest string `json:"digest"`
	// ID is the digest of the image's config, by which CRI knows it.
	ID       string   `json:"id"`
	Names    []string `json:"names"`
	Pause    bool     `json:"pause"`
	Pinned   bool     `json:"pinned"`
	Unpacked bool     `json:"unpacked"`
	// Size is the compressed size in bytes.
	Size  int64  `json:"size"`
	Group string `json:"group"`
	// Signers are those whose signatures were verified when it was installed.
	Signers []Signer `json:"signers,omitempty"`
}

// ReplacedImage is a sandbox image that a bake has replaced.
type ReplacedImage struct {
	// Name is the image's source if that is known, and otherwise its name in containerd's config.
	Name string `json:"name"`
	ID   string `json:"id"`
}

// ReleasedImage is an image that has lost its pin and its kept copy.
type ReleasedImage struct {
	InstalledImage
	// Deleted is whether the image was deleted, or in a dry run would be.
	Deleted bool `json:"deleted"`
	// Spared says why the image could not be deleted.
	Spared string `json:"spared,omitempty"`
}

// FileEdit is a change to one file.
type FileEdit struct {
	File string `json:"file"`
	// Diff is in unified format.
	Diff string `json:"diff" redact:"lines"`
}

// VerifyResult says what was proved.
type VerifyResult struct {
	// Proved is VerifyContainers, VerifySandbox, VerifyImage or VerifyNone.
	Proved       VerifyMode `json:"proved"`
	SandboxImage string     `json:"sandbox_image"`
	// Pinned is whether CRI reports the sandbox image as pinned.
	Pinned bool `json:"pinned"`
	// Unproved says, a sentence each, what could not be proved here and why.
	Unproved []string `json:"unproved"`
	// Containers counts the images from which a container was created.
	Containers int `json:"containers,omitempty"`
}
