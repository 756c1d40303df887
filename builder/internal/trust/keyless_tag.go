package trust

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	sigstorebundle "github.com/sigstore/sigstore-go/pkg/bundle"
)

// The annotations in which a keyless signature under a .sig tag keeps its evidence.
const (
	certificateKey = "dev.sigstore.cosign/certificate"
	logEntryKey    = "dev.sigstore.cosign/bundle"
	timestampKey   = "dev.sigstore.cosign/rfc3161timestamp"
)

// bundleFromAnnotations converts a signature under a .sig tag into a Sigstore bundle, the only form that sigstore-go accepts. It
// uses bundle version 0.1, because later versions need an inclusion proof, and the annotations hold only the log's signed promise.
func bundleFromAnnotations(candidate signature) (*sigstorebundle.Bundle, error) {
	annotations := candidate.layer.Annotations
	raw, err := candidate.annotated()
	if err != nil {
		return nil, err
	}
	certificate, _ := pem.Decode([]byte(annotations[certificateKey]))
	if certificate == nil {
		return nil, errNoCertificate
	}
	entries, err := logEntries(annotations[logEntryKey])
	if err != nil {
		return nil, fmt.Errorf("reading its entry in the transparency log: %w", err)
	}
	timestamps, err := signedTimestamps(annotations[timestampKey])
	if err != nil {
		return nil, fmt.Errorf("reading its timestamp: %w", err)
	}
	sum := sha256.Sum256(candidate.data)
	return sigstorebundle.NewBundle(&protobundle.Bundle{
		MediaType: bundleMediaTypePrefix + "+json;version=0.1",
		VerificationMaterial: &protobundle.VerificationMaterial{
			Content: &protobundle.VerificationMaterial_X509CertificateChain{
				X509CertificateChain: &protocommon.X509CertificateChain{
					Certificates: []*protocommon.X509Certificate{{RawBytes: certificate.Bytes}},
				},
			},
			TlogEntries:               entries,
			TimestampVerificationData: &protobundle.TimestampVerificationData{Rfc3161Timestamps: timestamps},
		},
		Content: &protobundle.Bundle_MessageSignature{
			MessageSignature: &protocommon.MessageSignature{
				MessageDigest: &protocommon.HashOutput{Algorithm: protocommon.HashAlgorithm_SHA2_256, Digest: sum[:]},
				Signature:     raw,
			},
		},
	})
}

func logEntries(annotation string) ([]*protorekor.TransparencyLogEntry, error) {
	if annotation == "" {
		return nil, nil
	}
	var entry struct {
		SignedEntryTimestamp []byte
		Payload              struct {
			Body           []byte `json:"body"`
			IntegratedTime int64  `json:"integratedTime"`
			LogIndex       int64  `json:"logIndex"`
			LogID          string `json:"logID"`
		}
	}
	if err := json.Unmarshal([]byte(annotation), &entry); err != nil {
		return nil, err
	}
	logID, err := hex.DecodeString(entry.Payload.LogID)
	if err != nil {
		return nil, err
	}
	var body struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
	}
	if err := json.Unmarshal(entry.Payload.Body, &body); err != nil {
		return nil, err
	}
	return []*protorekor.TransparencyLogEntry{{
		LogIndex:          entry.Payload.LogIndex,
		LogId:             &protocommon.LogId{KeyId: logID},
		KindVersion:       &protorekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
		IntegratedTime:    entry.Payload.IntegratedTime,
		InclusionPromise:  &protorekor.InclusionPromise{SignedEntryTimestamp: entry.SignedEntryTimestamp},
		CanonicalizedBody: entry.Payload.Body,
	}}, nil
}

func signedTimestamps(annotation string) ([]*protocommon.RFC3161SignedTimestamp, error) {
	if annotation == "" {
		return nil, nil
	}
	var timestamp struct{ SignedRFC3161Timestamp []byte }
	if err := json.Unmarshal([]byte(annotation), &timestamp); err != nil {
		return nil, err
	}
	return []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: timestamp.SignedRFC3161Timestamp}}, nil
}
