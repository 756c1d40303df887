package state

// Mark says where a snapshot's folder is, and what it held when it was last known to be sound. It is a label of
// the snapshot. containerd names a folder only in a mount, which costs several synced writes for each image.
// A mark only says where to look: nothing is believed for having one, and nothing is written where it points.
type Mark struct {
	// Folder is relative to containerd's root if it lies there, so that the root can move.
	Folder string `json:"folder"`
	Census
}

// Census counts what a folder holds.
type Census struct {
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
}
