package provisioner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/console"
)

func TestOnlyAFailureOfTheRouteIsTriedAgain(t *testing.T) {
	onGuest := func(kind string) error { return fmt.Errorf("wrapped: %w", &guestError{kind: kind}) }
	best := route{stream: true, delta: true}
	for name, c := range map[string]struct {
		err  error
		want []route
	}{
		"a layer that the guest lacks": {err: onGuest("not_found"), want: []route{best, {stream: true}}},
		"a full disk":                  {err: onGuest("disk_full"), want: []route{best, {delta: true}}},
		"a killed program":             {err: onGuest(""), want: []route{best}},
		"a wrong download":             {err: builder.ErrDamagedBundle, want: []route{best, {delta: true}}},
		"an image that does not exist": {err: builder.ErrNotFound, want: []route{best}},
	} {
		b := &bake{out: console.New(&packersdk.BasicUi{Writer: io.Discard})}
		var tried []route
		_, err := b.deliver(t.Context(), best, func(r route) (outcome, error) {
			tried = append(tried, r)
			return outcome{}, c.err
		})
		if !errors.Is(err, c.err) || !slices.Equal(tried, c.want) {
			t.Errorf("%s: tried %+v and got %v, want %+v", name, tried, err, c.want)
		}
	}
}

func TestAStreamKnowsWhyItWasCut(t *testing.T) {
	cause := errors.New("the registry has gone")
	s := startStream(t.Context(), func(_ context.Context, w io.Writer) error {
		_, _ = io.WriteString(w, "half")
		return cause
	})
	defer s.close()
	if err := s.awaitStart(); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(s); string(got) != "half" || !errors.Is(s.failure(), cause) {
		t.Errorf("read %q, and the failure is %v", got, s.failure())
	}
}

func TestAStreamThatNobodyReadsStops(t *testing.T) {
	s := startStream(t.Context(), func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, "unread")
		return err
	})
	s.close()
	if err := s.failure(); err != nil {
		t.Errorf("being stopped counts as the failure %v", err)
	}
}
