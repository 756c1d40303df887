package guest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

// cleanupTimeout bounds what is still done on the guest after the build was cancelled.
const cleanupTimeout = 2 * time.Minute

// Stage is a private temporary folder on the guest.
type Stage struct {
	g   *Guest
	dir string
}

var dfAnswer = regexp.MustCompile(`(?m)\s(\d+)\s+(?:\d+%|-)\s+/`)

// Stage makes a folder that can hold size bytes and run programs. With no parent given it tries those
// that hardening leaves usable: /tmp, /var/tmp and home folders are often small or noexec.
func (g *Guest) Stage(ctx context.Context, parent string, size int64) (*Stage, error) {
	parents := []string{"/var/lib", "/usr/local", "/opt", "/var/tmp"}
	if parent != "" {
		parents = []string{parent}
	}
	var faults []string
	for _, parent := range parents {
		s, err := g.usableStage(ctx, parent, size)
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		faults = append(faults, fmt.Sprintf("%s: %v", parent, err))
	}
	return nil, fmt.Errorf("no staging folder on the guest (%s): set staging_dir, or give the guest a larger disk", strings.Join(faults, "; "))
}

func (g *Guest) usableStage(ctx context.Context, parent string, size int64) (*Stage, error) {
	s, err := g.makeStage(ctx, parent)
	if err != nil {
		return nil, err
	}
	if err := s.check(ctx, size); err != nil {
		return nil, errors.Join(err, s.Remove(ctx))
	}
	return s, nil
}

// SecretStage makes a folder in memory. What is deleted from a disk can still be read in its snapshot.
func (g *Guest) SecretStage(ctx context.Context) (*Stage, error) {
	const parent = "/dev/shm"
	s, err := g.memoryStage(ctx, parent)
	if err != nil {
		return nil, fmt.Errorf("keeping credentials in the guest's %s: %w: fetch on the host instead", parent, err)
	}
	return s, nil
}

func (g *Guest) memoryStage(ctx context.Context, parent string) (*Stage, error) {
	filesystem, err := g.output(ctx, command{line: "stat -f -c %T " + parent})
	if err != nil {
		return nil, err
	}
	if !strings.Contains(filesystem, "tmpfs") {
		return nil, errors.New("it is on a disk")
	}
	return g.makeStage(ctx, parent)
}

func (g *Guest) makeStage(ctx context.Context, parent string) (*Stage, error) {
	if err := errors.Join(ctx.Err(), CheckPath(parent)); err != nil {
		return nil, err
	}
	s := &Stage{g: g, dir: path.Join(parent, "prebake-staging-"+strings.ToLower(rand.Text()[:12]))}
	// Once the folder exists the caller must get to remove it, so a cancellation waits.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// Uploads arrive as the login user.
	_, err := g.output(ctx, g.asRoot(fmt.Sprintf("mkdir -m 700 %s && chown %s %[1]s", s.dir, g.uid)))
	return s, err
}

func (s *Stage) check(ctx context.Context, size int64) error {
	out, err := s.g.output(ctx, command{line: fmt.Sprintf("touch %s && chmod 700 %[1]s && df -Pk %[1]s", s.Path("probe"))})
	if err != nil {
		return err
	}
	if m := dfAnswer.FindStringSubmatch(out); m != nil { // in a chroot df may not know
		kib, _ := strconv.ParseInt(m[1], 10, 64)
		if free := kib * 1024; free < size {
			return fmt.Errorf("%s is free and %s is needed", bytesize.Format(free), bytesize.Format(size))
		}
	}
	if _, err := s.g.output(ctx, s.g.asRoot(s.Path("probe"))); err != nil {
		return fmt.Errorf("programs cannot run there, as on a noexec mount: %w", err)
	}
	return nil
}

// Path returns where the file of that name is on the guest.
func (s *Stage) Path(name string) string { return path.Join(s.dir, name) }

// MakeFolder makes a folder inside the stage, to upload into.
func (s *Stage) MakeFolder(ctx context.Context, name string) error {
	if err := CheckPath(s.Path(name)); err != nil {
		return err
	}
	_, err := s.g.output(ctx, command{line: "mkdir -p " + s.Path(name)})
	return err
}

// Remove deletes the folder, also after ctx was cancelled, and syncs: a snapshot may come next.
func (s *Stage) Remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := s.g.output(ctx, s.g.asRoot("rm -rf "+s.dir+" && sync")); err != nil {
		return fmt.Errorf("removing %s from the guest: %w", s.dir, err)
	}
	return nil
}

// Send uploads size bytes. The guest must check what has arrived, because Packer can report success for a truncated upload.
func (s *Stage) Send(ctx context.Context, name string, content io.Reader, size int64) error {
	source := &uploadSource{ctx: ctx, r: content, left: size}
	// With a size scp streams, instead of first making a copy on the host.
	var info fs.FileInfo = uploadInfo{name, size}
	err := s.g.comm.Upload(s.Path(name), source, &info)
	sourceErr := source.finish()
	if err == nil || ctx.Err() != nil {
		err = sourceErr
	}
	if err != nil {
		return fmt.Errorf("uploading %s: %w", s.Path(name), err)
	}
	return nil
}

// Put is like [Stage.Send], and checks the checksum itself.
func (s *Stage) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	hash := sha256.New()
	if err := s.Send(ctx, name, io.TeeReader(content, hash), size); err != nil {
		return err
	}
	out, err := s.g.output(ctx, command{line: "sha256sum " + s.Path(name)})
	if err != nil {
		return fmt.Errorf("checking %s: %w", s.Path(name), err)
	}
	if !strings.Contains(out, hex.EncodeToString(hash.Sum(nil))) {
		return fmt.Errorf("checking %s: the upload arrived damaged, with another checksum: see that the guest's disk is not full, and build again", s.Path(name))
	}
	return nil
}

var checksumAnswer = regexp.MustCompile(`(?m)\b([0-9a-f]{64}) `)

// Copy copies one of the guest's own files into the folder, where an upload may replace it, and returns the
// copy's SHA-256.
func (s *Stage) Copy(ctx context.Context, name, source string) (string, error) {
	word, err := pathWord(source)
	if err != nil {
		return "", err
	}
	script := fmt.Sprintf("test -f %s && touch %s && chown %s %[2]s && cp %[1]s %[2]s && sha256sum %[2]s", word, s.Path(name), s.g.uid)
	out, err := s.g.output(ctx, s.g.asRoot(script))
	if err != nil {
		return "", err
	}
	sum := checksumAnswer.FindStringSubmatch(out)
	if sum == nil {
		return "", fmt.Errorf("sha256sum answered %q", out)
	}
	return sum[1], nil
}

// PutText is [Stage.Put] for a small file.
func (s *Stage) PutText(ctx context.Context, name, content string) error {
	return s.Put(ctx, name, strings.NewReader(content), int64(len(content)))
}
