package provisioner

import (
	"encoding/json"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

// guestError is a failure of prebake on the guest.
type guestError struct {
	// kind is as --json names it. It is empty if the program printed no failure, as when it was killed.
	kind    string
	message string
}

func (e *guestError) Error() string { return e.message }

// guestFailure returns the failure that prebake printed as JSON, with the remedy in Packer's terms.
// If it printed none, the words are those of runErr.
func (c *Config) guestFailure(stdout []byte, runErr error) *guestError {
	var printed struct {
		Error struct {
			Kind    string `json:"kind"`
			Message string `json:"message"`
		} `json:"error"`
	}
	if json.Unmarshal(stdout, &printed) != nil || printed.Error.Message == "" {
		return &guestError{message: runErr.Error()}
	}
	failed := &guestError{kind: printed.Error.Kind, message: printed.Error.Message}
	if remedy := c.remedy(failed.kind); remedy != "" {
		failed.message += "\n" + remedy
	}
	return failed
}

// remedy returns what to change in the template after a failure of this kind on the guest, or "".
func (c *Config) remedy(kind string) string {
	switch {
	case kind == builder.ErrorKind(builder.ErrDiskFull) && c.fillsVolume():
		return "On EC2, raise volume_size: in ebs_volumes for the device, or in launch_block_device_mappings for the guest's own disk."
	case kind == builder.ErrorKind(builder.ErrDiskFull):
		return "Give the guest a larger disk: on EC2, raise volume_size in launch_block_device_mappings."
	case kind == builder.ErrorKind(builder.ErrUnauthorized) && c.FetchOn == fetchOnGuest:
		return `The guest has only its own credentials: set forward_docker_credentials or aws_access_key_id, or drop fetch_on = "guest".`
	case kind == builder.ErrorKind(builder.ErrUntrusted) && c.Bundle != "":
		return "In Packer, the settings that vouch for a bundle are cosign_key, trust, bundle_sha256 and no_trust."
	default:
		return ""
	}
}
