package builder

import (
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cloud"
)

const gib = 1 << 30

// List prices in the US, in dollars: https://aws.amazon.com/ebs/pricing/
const (
	priceToWriteGiB = 2048 * 0.006 / 1000
	priceToKeepGiB  = 0.05
)

func wholeGiB(bytes int64) int64 { return (bytes + gib - 1) / gib * gib }

func (o CloudOptions) builder(scratch string, r Reporting) (cloud.Builder, error) {
	if o.Cloud == nil {
		return cloud.Builder{}, errors.New("the options name no Cloud: get one from awscloud.Connect")
	}
	return cloud.Builder{Account: o.Cloud, KMSKey: o.KMSKey, Scratch: scratch, Log: r.logger(), Progress: r.meter("uploading")}, nil
}

func snapshotResult(c Cloud, w cloud.Written) *SnapshotResult {
	return &SnapshotResult{ID: w.ID, Region: c.Region(), Parent: w.Parent, Size: w.Size, Uploaded: w.Uploaded, Downloaded: w.Downloaded}
}

func newCloudPlan(upload int64, creates ...string) *CloudPlan {
	return &CloudPlan{
		Creates:        creates,
		Upload:         upload,
		Dollars:        float64(upload) / gib * priceToWriteGiB,
		MonthlyDollars: float64(upload) / gib * priceToKeepGiB,
	}
}

func describeCopy(id string) string {
	return fmt.Sprintf("a copy of the snapshot %s, which later builds use too, and which is billed for its own blocks", id)
}

func describeSnapshot(parent string) string {
	if parent == "" {
		return "a snapshot with the images"
	}
	return "a snapshot with the images, on top of " + parent
}
