//go:build linux

package bench_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"

	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const cosignPayload = `{"critical":{"identity":{"docker-reference":%q},"image":{"docker-manifest-digest":%q},"type":"cosign container image signature"}}`

// sign gives these repositories' images a signature as cosign 2 does, and returns the public key.
// cosign itself cannot, as the registry is read-only.
func (l *library) sign(host string, repositories []string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.check(err)
	for _, repository := range repositories {
		signed := l.manifests[repository].Digest
		payload := fmt.Appendf(nil, cosignPayload, host+"/"+repository, signed)
		sum := sha256.Sum256(payload)
		signature, err := ecdsa.SignASN1(rand.Reader, key, sum[:])
		l.check(err)
		layer := l.blob("application/vnd.dev.cosign.simplesigning.v1+json", func(w io.Writer) {
			_, err := w.Write(payload)
			l.check(err)
		})
		layer.Annotations = map[string]string{"dev.cosignproject.cosign/signature": base64.StdEncoding.EncodeToString(signature)}
		l.manifests["sha256-"+signed.Encoded()+".sig"] = document(l, ocispec.MediaTypeImageManifest, ocispec.Manifest{
			Versioned: specs.Versioned{SchemaVersion: 2},
			MediaType: ocispec.MediaTypeImageManifest,
			Config:    document(l, ocispec.MediaTypeImageConfig, ocispec.Image{}),
			Layers:    []ocispec.Descriptor{layer},
		})
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	l.check(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))
}
