package provisioner

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// sendSpec prepares the guest to fetch for itself. All that it is told goes to its memory, not its disk:
// even the spec can hold a proxy's password.
func (b *bake) sendSpec(ctx context.Context) error {
	s, err := b.spec()
	if err != nil {
		return err
	}
	hosts, err := registryHosts(s)
	if err != nil {
		return err
	}
	if err := b.openStage(ctx, 0); err != nil {
		return err
	}
	secrets := b.job.Secrets
	b.job.Args = []string{"bake", "--file=" + secrets.Path(spec.DefaultFile), fmt.Sprint("--concurrency=", b.Concurrency)}
	if env := b.job.Env; b.AWSAccessKeyID != "" {
		env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env["AWS_SESSION_TOKEN"] = b.AWSAccessKeyID, b.AWSSecretAccessKey, b.AWSSessionToken
	} else if b.AWSProfile != "" {
		env["AWS_PROFILE"] = b.AWSProfile
	}

	files, err := takeCertificates(s.Registries, secrets.Path)
	if err != nil {
		return err
	}
	if files[spec.DefaultFile], err = s.Marshal(); err != nil {
		return err
	}
	if s.Lock != nil { // found beside the spec
		if files[spec.DefaultLockFile], err = s.Lock.Marshal(); err != nil {
			return err
		}
	}
	if b.ForwardDockerCredentials {
		if files["config.json"], err = b.dockerConfig(ctx, hosts); err != nil {
			return err
		}
		b.job.Env["DOCKER_CONFIG"] = secrets.Path("")
	}
	for name, content := range files {
		if err := secrets.PutText(ctx, name, string(content)); err != nil {
			return err
		}
	}
	return nil
}

// registryHosts lists whom a fetch of s may ask.
func registryHosts(s spec.Spec) (map[string]bool, error) {
	hosts := map[string]bool{}
	for _, image := range append([]spec.Image{{Source: s.Pause.Source}}, s.Images...) {
		if image.Source == "" { // an adopted pause
			continue
		}
		// A spec has every reference in full, so what is not one is a file.
		named, err := reference.ParseNamed(image.Source)
		if err != nil || reference.IsNameOnly(named) {
			return nil, fmt.Errorf(`the guest cannot fetch %q, a file on the host: push it to a registry, or drop fetch_on = "guest"`, image.Source)
		}
		hosts[reference.Domain(named)] = true
	}
	for _, registry := range s.Registries {
		for _, mirror := range registry.Mirrors {
			if host, _, _ := strings.Cut(mirror, "/"); hosts[registry.Host] {
				hosts[host] = true
			}
		}
	}
	return hosts, nil
}

// takeCertificates reads the registries' files, and points the registries at where each will be.
func takeCertificates(registries []spec.Registry, pathOf func(name string) string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for i := range registries {
		r := &registries[i]
		for _, file := range []*string{&r.CAFile, &r.CertFile, &r.KeyFile} {
			if *file == "" {
				continue
			}
			content, err := os.ReadFile(*file)
			if err != nil {
				return nil, fmt.Errorf("registry %q: %w", r.Host, err)
			}
			name := fmt.Sprintf("%d.pem", len(files))
			files[name], *file = content, pathOf(name)
		}
	}
	return files, nil
}

// dockerConfig returns a Docker config with the credentials for these hosts alone. It needs no helper programs.
func (b *bake) dockerConfig(ctx context.Context, hosts map[string]bool) ([]byte, error) {
	auths := map[string]*authn.AuthConfig{}
	for host := range hosts {
		registry, err := name.NewRegistry(host)
		if err != nil {
			return nil, err
		}
		if registry.RegistryStr() == name.DefaultRegistry {
			host = authn.DefaultAuthKey
		}
		auth, err := authn.Resolve(ctx, authn.DefaultKeychain, registry)
		if err == nil && auth != authn.Anonymous {
			auths[host], err = authn.Authorization(ctx, auth)
		}
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), ", out:") // a helper's own output may be the secret
			b.out.line(fmt.Sprintf("warning: going on without Docker's credentials for %s: %s", host, cause))
			delete(auths, host)
		}
	}
	return json.Marshal(map[string]map[string]*authn.AuthConfig{"auths": auths})
}
