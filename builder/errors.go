package builder

import "github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"

// The kinds of failure that a caller can act on. Test for them with errors.Is: the words of an error may change.
var (
	// ErrNotFound is for a file that does not exist, or an image, tag or platform that its source does not have.
	ErrNotFound error = failure.NotFound
	// ErrUnauthorized is for credentials that are lacking, or that a registry or AWS refused.
	ErrUnauthorized error = failure.Unauthorized
	// ErrRateLimited is for a registry whose quota is spent, or whose limit outlasted every retry.
	ErrRateLimited error = failure.RateLimited
	// ErrDamagedBundle is for a bundle that is cut short, or does not match its digests or its checksum.
	ErrDamagedBundle error = failure.DamagedBundle
	// ErrDiskFull is for a disk that has run out of room, or would.
	ErrDiskFull error = failure.DiskFull
	// ErrUnsupportedNode is for a node that prebake does not serve.
	ErrUnsupportedNode error = failure.UnsupportedNode
	// ErrLocked is for a node or a cache that another run holds.
	ErrLocked error = failure.Locked
	// ErrUntrusted is for an image that a trust policy refuses, or whose signatures could not be looked up.
	ErrUntrusted error = failure.Untrusted
)

// ErrorKind returns the name that --json gives the kind of err, such as "not_found" for [ErrNotFound].
// It returns "" if err is of none of the kinds.
func ErrorKind(err error) string {
	if kind := failure.KindOf(err); kind != "" {
		return string(kind)
	}
	return string(failure.KindOf(failure.MarkFullDisk(err)))
}
