package cli

import "context"

// untilSignal returns what read returns, or an error as soon as ctx ends. The program catches Ctrl-C,
// so a plain read of a pipe or a terminal would go on waiting. As read may be abandoned, it must change nothing.
func untilSignal[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := read()
		done <- outcome{value, err}
	}()
	select {
	case result := <-done:
		return result.value, result.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
