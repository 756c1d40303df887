package state

// Mark records what a snapshot's folder held when it was last known to be sound. It is stored as a label of the
// snapshot, and lets a later check skip reading the snapshot's layer.
type Mark struct {
	// Folder is where the files were. It is relative to containerd's root if it lies under that root.
	// The snapshotter's own root can move, so a check takes only the snapshot's number from this path.
	Folder string `json:"folder"`
	Census
	// Attributes is a hash of every entry's name, type, mode, owner, link target and extended attributes, and of
	// every file's size and modification time. It is empty in a mark that an older release wrote.
	Attributes string `json:"attributes,omitempty"`
}

// Census is what one stat call for each entry shows of a folder.
type Census struct {
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
	// TopChanged is the change time (ctime) of the folder itself, in nanoseconds. A copy of the folder has another.
	TopChanged int64 `json:"top_changed,omitempty"`
	// Changes is the wrapping sum of the change times of all entries. The kernel updates an entry's change time
	// whenever its content or attributes change, so the same sum means that nothing was touched.
	Changes uint64 `json:"changes,omitempty"`
}
