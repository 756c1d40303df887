package bytesize

import "testing"

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 999: "999 B", 1000: "1.0 kB", 12_345_678: "12.3 MB", 999_700_000: "999.7 MB", 5e12: "5.0 TB"} {
		if got := Format(bytes); got != want {
			t.Errorf("%d bytes: got %q, want %q", bytes, got, want)
		}
	}
}
