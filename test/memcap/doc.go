// Package memcap runs a test in a process whose memory the kernel caps. It works only on Linux.
package memcap
