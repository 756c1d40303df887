package builder

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cloud"
)

// Cloud is one region of an AWS account. Only Connect, in package awscloud, makes one. That keeps the large
// SDK for EC2 out of programs that import only this package.
type Cloud interface {
	cloud.Account
}

// CloudOptions say where and how a snapshot or an AMI is made.
type CloudOptions struct {
	Cloud Cloud
	// KMSKey is the ARN of the key that encrypts the snapshots. The default is the source's key, or else the account's default.
	KMSKey string
	// Tags are added to those that prebake sets itself, which start with "prebake:".
	Tags map[string]string
}

var (
	kmsKeyARN  = regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+$`)
	snapshotID = regexp.MustCompile(`^snap-[0-9a-f]+$`)
	amiSource  = regexp.MustCompile(`^(ami-[0-9a-f]+|ssm:\S+)$`)
	amiName    = regexp.MustCompile(`^[A-Za-z0-9()\[\] ./'@_-]{3,128}$`)
)

// The limits of EC2's tags. prebake sets up to five of a resource's fifty.
const (
	maxTags     = 45
	maxTagKey   = 127
	maxTagValue = 255
)

func (o CloudOptions) validate() error {
	var errs []error
	if o.KMSKey != "" && !kmsKeyARN.MatchString(o.KMSKey) {
		errs = append(errs, fmt.Errorf("the KMS key %.200q is not a key's ARN: aws kms describe-key prints the ARN for an alias or an ID", o.KMSKey))
	}
	if len(o.Tags) > maxTags {
		errs = append(errs, fmt.Errorf("there are %d tags, and at most %d fit beside prebake's own", len(o.Tags), maxTags))
	}
	for _, key := range slices.Sorted(maps.Keys(o.Tags)) {
		switch lower := strings.ToLower(key); {
		case key == "" || utf8.RuneCountInString(key) > maxTagKey || utf8.RuneCountInString(o.Tags[key]) > maxTagValue:
			errs = append(errs, fmt.Errorf("the tag %.130q needs a key of 1 to %d characters, and a value of at most %d", key, maxTagKey, maxTagValue))
		case strings.HasPrefix(lower, "aws:") || strings.HasPrefix(lower, "prebake:"):
			errs = append(errs, fmt.Errorf("the tag %q starts with a reserved prefix: choose another key", key))
		}
	}
	return errors.Join(errs...)
}

// SnapshotOptions make [Volume] write an EBS snapshot.
type SnapshotOptions struct {
	CloudOptions
	// Parent is the ID of an earlier snapshot of a volume. Only the blocks that differ from it are uploaded.
	Parent string
	// DryRun returns what would be created, and creates nothing.
	DryRun bool
}

func (o SnapshotOptions) validate() error {
	err := o.CloudOptions.validate()
	if o.Parent != "" && !snapshotID.MatchString(o.Parent) {
		err = errors.Join(err, fmt.Errorf("the parent %.80q is not a snapshot's ID, such as snap-0123456789abcdef0", o.Parent))
	}
	return err
}

// SnapshotResult describes an EBS snapshot that was made.
type SnapshotResult struct {
	ID     string `json:"id"`
	Region string `json:"region"`
	// Parent is the snapshot that it was baked on top of, if any.
	Parent string `json:"parent,omitempty"`
	// Size is that of the volume. Uploaded is what was written, and Downloaded what was read of the parent. All are in bytes.
	Size       int64 `json:"size"`
	Uploaded   int64 `json:"uploaded"`
	Downloaded int64 `json:"downloaded"`
}

// CloudPlan is what a dry run says of a snapshot or an AMI.
type CloudPlan struct {
	// Creates says, a sentence each, what would be created.
	Creates []string `json:"creates"`
	// Upload is about how many bytes the images take. With a parent, only those of new layers are uploaded.
	Upload int64 `json:"upload"`
	// Dollars is roughly what that upload costs, and MonthlyDollars what keeping it costs, at list prices in the US.
	Dollars        float64 `json:"dollars"`
	MonthlyDollars float64 `json:"monthly_dollars"`
}

// AMIOptions are the options of [AMI], [AMIFrom] and [BakeAMI].
type AMIOptions struct {
	// InstallOptions say how the root is baked. Root and Disk must be empty. For a source that is
	// Bottlerocket, only Reporting, DryRun and the terms on which a bundle is taken apply.
	InstallOptions
	CloudOptions
	// Source is an AMI's ID, or "ssm:" and the name of a parameter that holds one.
	Source string
	// Name is that of the new AMI. It is not used if this bake exists already.
	Name string
	// Size is that of the baked volume in bytes, rounded up to GiB. The default is the source's, grown if the images need more.
	Size int64
	// Containerd is the program that writes a data volume for Bottlerocket. The default is the one on PATH.
	Containerd string
}

// Validate returns every mistake in the options that shows without a network.
func (o AMIOptions) Validate() error {
	errs := []error{o.InstallOptions.Validate(), o.validate(), validateSize(o.Size)}
	if o.Root != "" || o.Disk != "" {
		errs = append(errs, errors.New("an AMI is baked from its source: drop Root and Disk"))
	}
	if !amiSource.MatchString(o.Source) {
		errs = append(errs, fmt.Errorf("the source %.200q is neither an AMI's ID nor ssm:PARAMETER", o.Source))
	}
	if !amiName.MatchString(o.Name) {
		errs = append(errs, fmt.Errorf("the name %.200q is not valid: an AMI's name has 3 to 128 letters, digits, spaces and ()[]./-'@_", o.Name))
	}
	return errors.Join(errs...)
}

// AMIResult says what [AMI] made or found.
type AMIResult struct {
	// ID is empty in a dry run, unless the bake exists.
	ID     string `json:"id"`
	Name   string `json:"name"`
	Region string `json:"region"`
	// Source is the ID of the source AMI.
	Source string `json:"source"`
	// Tags are prebake's and the user's.
	Tags map[string]string `json:"tags"`
	// Existed means that the account had this bake already, so that nothing was baked or uploaded.
	Existed bool `json:"existed"`
	// Snapshot is the one that holds the images. If the bake existed, it has only an ID, a region and a size.
	Snapshot *SnapshotResult `json:"snapshot,omitempty"`
	// Install is what was done to the root. For Bottlerocket, Volume describes the data volume instead.
	Install *InstallResult `json:"install,omitempty"`
	Volume  *VolumeResult  `json:"volume,omitempty"`
	// Plan is set by a dry run.
	Plan     *CloudPlan `json:"plan,omitempty"`
	Warnings []string   `json:"warnings"`
}
