// Package failure sorts errors into the few kinds that a caller can act on.
package failure

import (
	"errors"
	"syscall"
)

// Kind is a class of error. errors.Is finds it in any error that [Kind.Mark] has marked.
// Its text is what --json reports, so it never changes.
type Kind string

// The kinds.
const (
	NotFound        Kind = "not_found"
	Unauthorized    Kind = "unauthorized"
	RateLimited     Kind = "rate_limited"
	DamagedBundle   Kind = "damaged_bundle"
	DiskFull        Kind = "disk_full"
	UnsupportedNode Kind = "unsupported_node"
	Locked          Kind = "locked"
	Untrusted       Kind = "untrusted"
)

func (k Kind) Error() string { return string(k) }

// Mark returns err, with its words unchanged, as an error of this kind. It returns nil for nil.
func (k Kind) Mark(err error) error {
	if err == nil {
		return nil
	}
	return marked{kind: k, cause: err}
}

type marked struct {
	kind  Kind
	cause error
}

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.kind, m.cause} }

// KindOf returns the outermost kind in err, or "" if it has none.
func KindOf(err error) Kind {
	var kind Kind
	if errors.As(err, &kind) {
		return kind
	}
	return ""
}

// MarkFullDisk marks err as [DiskFull] if the kernel said so.
func MarkFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return DiskFull.Mark(err)
	}
	return err
}
