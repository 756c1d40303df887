// Package bytesize formats numbers of bytes for people.
package bytesize

import (
	"fmt"

	"github.com/docker/go-units"
)

// Format returns an amount of data in decimal units, such as "12.3 MB".
func Format(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	return units.CustomSize("%.1f %s", float64(bytes), 1000, []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"})
}

// FormatDisk returns the size of a disk in binary units, such as "2GiB", as EBS counts it and as --size takes it.
func FormatDisk(bytes int64) string { return units.BytesSize(float64(bytes)) }
