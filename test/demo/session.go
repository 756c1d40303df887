//go:build linux

package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
)

// session gives the test node what a test would.
type session struct {
	cleanups    []func()
	failed      bool
	interrupted chan os.Signal
}

// run calls f, then the cleanups, and returns an exit status. Each has a goroutine of its own, which Fatalf ends.
func run(f func(*session)) int {
	s := &session{interrupted: make(chan os.Signal, 1)}
	signal.Notify(s.interrupted, os.Interrupt, syscall.SIGTERM)
	await(func() { f(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		await(cleanup)
	}
	if s.failed {
		return 1
	}
	return 0
}

func await(f func()) {
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	<-done
}

func (s *session) step(title string) {
	if len(s.interrupted) > 0 {
		s.Fatalf("interrupted")
	}
	fmt.Printf("\n==> %s\n", title)
}

func (*session) Helper()                            {}
func (s *session) Cleanup(f func())                 { s.cleanups = append(s.cleanups, f) }
func (s *session) Failed() bool                     { return s.failed }
func (*session) Logf(format string, args ...any)    { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (s *session) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *session) Fatalf(format string, args ...any) {
	s.Logf("demo: "+format, args...)
	s.failed = true
	runtime.Goexit()
}

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp("", "prebake-demo-")
	if err != nil {
		s.Fatalf("%v", err)
	}
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
