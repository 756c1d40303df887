package trust

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"

	"github.com/notaryproject/notation-core-go/revocation"
	"github.com/notaryproject/notation-core-go/revocation/crl"
	"github.com/notaryproject/notation-core-go/revocation/purpose"
	"github.com/notaryproject/notation-core-go/revocation/result"
	"github.com/notaryproject/notation-core-go/signature/cose"
	"github.com/notaryproject/notation-core-go/signature/jws"
	"github.com/notaryproject/notation-go"
	"github.com/notaryproject/notation-go/dir"
	notationverifier "github.com/notaryproject/notation-go/verifier"
	"github.com/notaryproject/notation-go/verifier/trustpolicy"
	"github.com/notaryproject/notation-go/verifier/truststore"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// otherImageMessage is notation-go's message for a valid signature of another image. The library has no error type for that.
const otherImageMessage = "content descriptor mismatch"

// notary accepts the Notation signatures that a trust policy and a trust store accept.
type notary struct {
	policy   *trustpolicy.Document
	verifier notation.Verifier
	logger   *slog.Logger
}

func loadNotation(stated spec.Notation, o Options) (*notary, error) {
	policy, err := readTrustPolicy(stated.TrustPolicy)
	if err != nil {
		return nil, fmt.Errorf("reading the trust policy %q: %w", stated.TrustPolicy, err)
	}
	if _, err := os.Stat(filepath.Join(stated.TrustStore, "x509")); err != nil {
		return nil, fmt.Errorf("reading the trust store %q: %w: name the folder that holds x509/TYPE/NAME", stated.TrustStore, err)
	}
	store := truststore.NewX509TrustStore(storeFolder{dir.NewSysFS(stated.TrustStore)})
	opts := notationverifier.VerifierOptions{RevocationCodeSigningValidator: offlineRevocation{}, RevocationTimestampingValidator: offlineRevocation{}}
	if o.Revocation == nil {
		skipRevocation(policy)
	} else {
		opts, err = askForRevocations(o.Revocation.HTTP)
		if err != nil {
			return nil, err
		}
	}
	v, err := notationverifier.NewWithOptions(policy, store, plugins{o.Revocation}, opts)
	if err != nil {
		return nil, err
	}
	return &notary{policy: policy, verifier: v, logger: o.logger()}, nil
}

func readTrustPolicy(file string) (*trustpolicy.Document, error) {
	data, err := readText(file)
	if err != nil {
		return nil, err
	}
	policy := &trustpolicy.Document{}
	if err := json.Unmarshal(data, policy); err != nil {
		return nil, fmt.Errorf("it is not a trust policy in JSON: %w", err)
	}
	return policy, policy.Validate()
}

func (n *notary) reads(mediaType string) bool { return isEnvelope(mediaType) }

func isEnvelope(mediaType string) bool {
	return mediaType == jws.MediaTypeEnvelope || mediaType == cose.MediaTypeEnvelope
}

func (n *notary) verify(ctx context.Context, s subject, candidate signature) (image.Signer, error) {
	reference := s.repository + "@" + s.target.Digest.String()
	if err := n.checkEnforced(reference); err != nil {
		return image.Signer{}, err
	}
	opts := notation.VerifierVerifyOptions{ArtifactReference: reference, SignatureMediaType: candidate.layer.MediaType}
	outcome, err := n.verifier.Verify(ctx, s.target, candidate.data, opts)
	if err != nil && err.Error() == otherImageMessage {
		return image.Signer{}, errors.New("it signs another image")
	}
	if err != nil {
		return image.Signer{}, fmt.Errorf("notation: %w", err)
	}
	for _, check := range outcome.VerificationResults {
		if check.Error != nil {
			n.logger.Warn(fmt.Sprintf("the signature of %s fails the check of %s, which its trust policy lets pass: %v", reference, check.Type, check.Error))
		}
	}
	info := outcome.EnvelopeContent.SignerInfo
	leaf := info.CertificateChain[0]
	signer := image.Signer{Method: image.Notation, Identity: leaf.Subject.String(), Issuer: leaf.Issuer.String()}
	// Only the plugin checks the signing profile against the trust policy.
	_, noPlugin := info.ExtendedAttribute(notationverifier.HeaderVerificationPlugin)
	if profile, err := info.ExtendedAttribute(awsSignerProfile); err == nil && noPlugin == nil {
		signer.Identity = fmt.Sprint(profile.Value)
		signer.Issuer = leaf.Subject.String()
	}
	return signer, nil
}

// statementName returns the name of the trust policy's statement for a repository, or "" if there is none.
func (n *notary) statementName(repository string) string {
	statement, err := n.policy.GetApplicableTrustPolicy(repository + "@")
	if err != nil {
		return ""
	}
	return statement.Name
}

// checkEnforced refuses the verification levels at which Notation accepts an image no matter who signed it.
func (n *notary) checkEnforced(reference string) error {
	statement, err := n.policy.GetApplicableTrustPolicy(reference)
	if err != nil {
		return err
	}
	level, err := statement.SignatureVerification.GetVerificationLevel()
	if err != nil {
		return err
	}
	if level.Enforcement[trustpolicy.TypeAuthenticity] != trustpolicy.ActionEnforce {
		return fmt.Errorf("the trust policy %q does not enforce authenticity, so it would pass any signer: "+
			"set its level to strict or permissive, or give the image a rule with `unsigned: true`", statement.Name)
	}
	return nil
}

// storeFolder lets a trust store's folder have any name. notation-go expects the folder to be called "truststore".
type storeFolder struct{ dir.SysFS }

func (f storeFolder) SysPath(items ...string) (string, error) {
	inside, err := filepath.Rel(dir.TrustStoreDir, filepath.Join(items...))
	if err != nil {
		return "", err
	}
	return f.SysFS.SysPath(inside)
}

func askForRevocations(client *http.Client) (notationverifier.VerifierOptions, error) {
	var opts notationverifier.VerifierOptions
	lists, err := crl.NewHTTPFetcher(client)
	if err != nil {
		return opts, err
	}
	validator := func(use purpose.Purpose) (revocation.Validator, error) {
		return revocation.NewWithOptions(revocation.Options{OCSPHTTPClient: client, CRLFetcher: lists, CertChainPurpose: use})
	}
	opts.RevocationCodeSigningValidator, err = validator(purpose.CodeSigning)
	if err != nil {
		return opts, err
	}
	opts.RevocationTimestampingValidator, err = validator(purpose.Timestamping)
	return opts, err
}

// skipRevocation turns off revocation checks in a policy. That also keeps a plugin, such as AWS Signer's, from calling its
// service.
func skipRevocation(policy *trustpolicy.Document) {
	for i := range policy.TrustPolicies {
		verification := &policy.TrustPolicies[i].SignatureVerification
		if verification.VerificationLevel == trustpolicy.LevelSkip.Name {
			continue // This level allows no override.
		}
		override := map[trustpolicy.ValidationType]trustpolicy.ValidationAction{}
		maps.Copy(override, verification.Override)
		override[trustpolicy.TypeRevocation] = trustpolicy.ActionSkip
		verification.Override = override
	}
}

// offlineRevocation replaces the revocation check of a timestamp's certificates, which a trust policy cannot turn off. It makes no
// request.
type offlineRevocation struct{}

func (offlineRevocation) ValidateContext(_ context.Context, opts revocation.ValidateContextOptions) ([]*result.CertRevocationResult, error) {
	results := make([]*result.CertRevocationResult, len(opts.CertChain))
	for i := range results {
		results[i] = &result.CertRevocationResult{Result: result.ResultNonRevokable}
	}
	return results, nil
}
