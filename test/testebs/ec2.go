package testebs

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Attributes are those of an AMI that RegisterImage does not inherit.
type Attributes struct {
	Description    string `xml:"description,omitempty"`
	Architecture   string `xml:"architecture"`
	Virtualization string `xml:"virtualizationType"`
	RootDevice     string `xml:"rootDeviceName"`
	ENA            bool   `xml:"enaSupport"`
	SRIOV          string `xml:"sriovNetSupport,omitempty"`
	BootMode       string `xml:"bootMode,omitempty"`
	IMDS           string `xml:"imdsSupport,omitempty"`
	TPM            string `xml:"tpmSupport,omitempty"`
	UEFIData       string `xml:"-"`
}

// Image is an AMI.
type Image struct {
	ID    string `xml:"imageId"`
	Name  string `xml:"name"`
	Owner string `xml:"imageOwnerId"`
	State string `xml:"imageState"`
	Attributes
	Mappings       []Mapping         `xml:"blockDeviceMapping>item"`
	ProductCodes   []string          `xml:"productCodes>item>productCode"`
	UsageOperation string            `xml:"usageOperation"`
	Tags           map[string]string `xml:"-"`
	Created        string            `xml:"creationDate"`

	// hiddenFor counts the requests that will still not find it by its ID.
	hiddenFor int
}

// Mapping is a block device mapping.
type Mapping struct {
	Device  string  `xml:"deviceName"`
	Virtual string  `xml:"virtualName,omitempty"`
	EBS     *Volume `xml:"ebs"`
}

// Volume is the EBS volume of a [Mapping].
type Volume struct {
	Snapshot   string `xml:"snapshotId,omitempty"`
	GiB        int    `xml:"volumeSize"`
	Type       string `xml:"volumeType"`
	IOPS       int    `xml:"iops,omitempty"`
	Throughput int    `xml:"throughput,omitempty"`
	Delete     bool   `xml:"deleteOnTermination"`
	Encrypted  bool   `xml:"encrypted"`
}

// AddImage makes an AMI available, and returns its ID.
func (a *Account) AddImage(image Image) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	image.State = available
	return a.addImage(&image)
}

// AddPublicImage makes a disk image, whose size is whole GiB, an AMI of Amazon's for this machine's architecture.
func (a *Account) AddPublicImage(file string) string {
	a.t.Helper()
	root := a.Snapshot(a.AddSnapshot(Amazon, file))
	architecture := map[string]string{"amd64": "x86_64", "arm64": "arm64"}[runtime.GOARCH]
	return a.AddImage(Image{
		Name: "amazon-eks-node", Owner: Amazon,
		Attributes: Attributes{Architecture: architecture, Virtualization: "hvm", RootDevice: "/dev/xvda", ENA: true},
		Mappings:   []Mapping{{Device: "/dev/xvda", EBS: &Volume{Snapshot: root.ID, GiB: root.GiB, Type: "gp3", Delete: true}}},
	})
}

func (a *Account) addImage(image *Image) string {
	image.ID = a.newID("ami")
	image.UsageOperation = cmp.Or(image.UsageOperation, "RunInstances")
	image.Created = time.Unix(int64(a.serial), 0).UTC().Format("2006-01-02T15:04:05.000Z")
	a.images[image.ID] = image
	return image.ID
}

// Image returns an AMI, which must exist.
func (a *Account) Image(id string) Image {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.images[id] == nil {
		a.t.Fatalf("there is no AMI %q", id)
	}
	return *a.images[id]
}

// ec2Action returns the inside of its XML answer.
type ec2Action func(url.Values) (string, *refusal)

func (a *Account) routeEC2(c *call) service {
	form, _ := url.ParseQuery(string(c.body)) // what cannot be read names no action
	name := form.Get("Action")
	action := map[string]ec2Action{
		"DescribeImages": a.describeImages, "DescribeImageAttribute": a.describeImageAttribute,
		"RegisterImage": a.registerImage, "DeregisterImage": a.deregisterImage,
		"DescribeSnapshots": a.describeSnapshots, "CopySnapshot": a.copySnapshot, "DeleteSnapshot": a.deleteSnapshot,
		"CreateTags": a.createTags,
		"GetEbsEncryptionByDefault": func(url.Values) (string, *refusal) {
			return element("ebsEncryptionByDefault", a.EncryptByDefault), nil
		},
	}[name]
	return service{
		action: name, throttled: "RequestLimitExceeded", denied: "UnauthorizedOperation",
		run: func(*call) (func(http.ResponseWriter), *refusal) {
			if action == nil {
				return nil, refuse("InvalidAction", "the mock has no action %q", name)
			}
			inside, refused := action(form)
			return func(w http.ResponseWriter) { fmt.Fprintf(w, "<%[1]sResponse>%[2]s</%[1]sResponse>", name, inside) }, refused
		},
		writeError: func(w http.ResponseWriter, r *refusal) {
			w.WriteHeader(r.status)
			fmt.Fprintf(w, "<Response><Errors><Error>%s%s</Error></Errors></Response>", element("Code", r.code), element("Message", r.message))
		},
	}
}

func element[T any](name string, value T) string {
	var text strings.Builder
	if err := xml.NewEncoder(&text).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: name}}); err != nil {
		panic(err)
	}
	return text.String()
}

type tag struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func tagSet(tags map[string]string) []tag {
	var set []tag
	for key, value := range tags {
		set = append(set, tag{key, value})
	}
	return set
}

// tagsIn reads a list of tags, whose keys are PREFIX.1.Key and so on.
func tagsIn(form url.Values, prefix string) map[string]string {
	tags := map[string]string{}
	for i := 1; form.Has(fmt.Sprintf("%s.%d.Key", prefix, i)); i++ {
		tags[form.Get(fmt.Sprintf("%s.%d.Key", prefix, i))] = form.Get(fmt.Sprintf("%s.%d.Value", prefix, i))
	}
	return tags
}

// matches applies a request's owner and filters. fields are the filters that are not tags.
func matches(form url.Values, owner string, tags, fields map[string]string) bool {
	for i := 1; form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name := form.Get(fmt.Sprintf("Filter.%d.Name", i))
		have := fields[name]
		if key, isTag := strings.CutPrefix(name, "tag:"); isTag {
			have = tags[key]
		}
		if have != form.Get(fmt.Sprintf("Filter.%d.Value.1", i)) {
			return false
		}
	}
	return form.Get("Owner.1") != "self" || owner == Self
}

func (a *Account) describeImages(form url.Values) (string, *refusal) {
	ids := slices.Sorted(maps.Keys(a.images))
	if id := form.Get("ImageId.1"); id != "" {
		ids = []string{id}
		if image := a.images[id]; image == nil || image.hiddenFor > 0 {
			if image != nil {
				image.hiddenFor--
			}
			return "", refuse("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", id)
		}
	}
	var items string
	for _, id := range ids {
		if image := a.images[id]; matches(form, image.Owner, image.Tags, map[string]string{"name": image.Name}) {
			described := struct {
				Image
				Tags []tag `xml:"tagSet>item"`
			}{*image, tagSet(image.Tags)}
			item := element("item", described)
			items += strings.Replace(item, "<productCodes><item></item></productCodes>", "", 1)
			image.State = available
		}
	}
	return "<imagesSet>" + items + "</imagesSet>", nil
}

func (a *Account) describeImageAttribute(form url.Values) (string, *refusal) {
	image := a.images[form.Get("ImageId")]
	if image == nil || image.Owner != Self && !a.ShowsUEFI || form.Get("Attribute") != "uefiData" {
		return "", refuse("AuthFailure", "Not authorized for image:%s", form.Get("ImageId"))
	}
	return "<uefiData>" + element("value", image.UEFIData) + "</uefiData>", nil
}

// registerImage inherits nothing, and has AWS's own defaults.
func (a *Account) registerImage(form url.Values) (string, *refusal) {
	image := &Image{Name: form.Get("Name"), Owner: Self, State: pending, hiddenFor: 1, Tags: tagsIn(form, "TagSpecification.1.Tag"), Attributes: Attributes{
		Description: form.Get("Description"), Architecture: cmp.Or(form.Get("Architecture"), "i386"),
		Virtualization: cmp.Or(form.Get("VirtualizationType"), "paravirtual"), RootDevice: form.Get("RootDeviceName"),
		ENA: form.Get("EnaSupport") == "true", SRIOV: form.Get("SriovNetSupport"), BootMode: form.Get("BootMode"),
		IMDS: form.Get("ImdsSupport"), TPM: form.Get("TpmSupport"), UEFIData: form.Get("UefiData"),
	}}
	for _, other := range a.images {
		if other.Owner == Self && other.Name == image.Name {
			return "", refuse("InvalidAMIName.Duplicate", "AMI name %s is already in use by AMI %s", image.Name, other.ID)
		}
	}
	if image.TPM != "" && image.BootMode != "uefi" || len(image.Tags) > 50 {
		return "", refuse("InvalidParameterValue", "TpmSupport needs the boot mode uefi, and there may be 50 tags")
	}
	for i := 1; form.Has(fmt.Sprintf("BlockDeviceMapping.%d.DeviceName", i)); i++ {
		mapping, refused := a.mappingIn(func(field string) string { return form.Get(fmt.Sprintf("BlockDeviceMapping.%d.%s", i, field)) })
		if refused != nil {
			return "", refused
		}
		image.Mappings = append(image.Mappings, mapping)
	}
	return element("imageId", a.addImage(image)), nil
}

func (a *Account) mappingIn(get func(field string) string) (Mapping, *refusal) {
	mapping := Mapping{Device: get("DeviceName"), Virtual: get("VirtualName")}
	if mapping.Virtual != "" {
		return mapping, nil
	}
	number := func(field string) int { n, _ := strconv.Atoi(get(field)); return n }
	mapping.EBS = &Volume{
		Snapshot: get("Ebs.SnapshotId"), GiB: number("Ebs.VolumeSize"), Type: cmp.Or(get("Ebs.VolumeType"), "standard"),
		IOPS: number("Ebs.Iops"), Throughput: number("Ebs.Throughput"), Delete: get("Ebs.DeleteOnTermination") == "true", Encrypted: get("Ebs.Encrypted") == "true",
	}
	if mapping.EBS.Snapshot == "" {
		return mapping, nil
	}
	s := a.snapshots[mapping.EBS.Snapshot]
	switch {
	case s == nil || s.Owner != Self || s.State != completed:
		return mapping, refuse("InvalidParameterValue", "the snapshot %s is not a complete one of this account", mapping.EBS.Snapshot)
	case get("Ebs.Encrypted") != "" || mapping.EBS.GiB < s.GiB:
		return mapping, refuse("InvalidBlockDeviceMapping", "beside a snapshot, Encrypted is not allowed, and the volume may not be smaller")
	}
	mapping.EBS.Encrypted = s.Key != ""
	return mapping, nil
}

func (a *Account) deregisterImage(form url.Values) (string, *refusal) {
	if image := a.images[form.Get("ImageId")]; image == nil || image.Owner != Self {
		return "", refuse("InvalidAMIID.NotFound", "no such AMI")
	}
	delete(a.images, form.Get("ImageId"))
	return element("return", true), nil
}

func (a *Account) describeSnapshots(form url.Values) (string, *refusal) {
	ids := slices.Sorted(maps.Keys(a.snapshots))
	if id := form.Get("SnapshotId.1"); id != "" {
		if ids = []string{id}; a.snapshots[id] == nil {
			return "", refuse("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", id)
		}
	}
	var items string
	for _, id := range ids {
		s := a.snapshots[id]
		if !matches(form, s.Owner, s.Tags, map[string]string{"snapshot-id": id}) {
			continue
		}
		items += "<item>" + element("snapshotId", id) + element("status", s.State) + element("statusMessage", s.stateMessage) +
			element("volumeSize", s.GiB) + element("ownerId", s.Owner) + element("encrypted", s.Key != "") + element("kmsKeyId", s.Key) + "</item>"
		s.State, s.settles = cmp.Or(s.settles, s.State), ""
	}
	return "<snapshotSet>" + items + "</snapshotSet>", nil
}

func (a *Account) copySnapshot(form url.Values) (string, *refusal) {
	source := a.snapshots[form.Get("SourceSnapshotId")]
	if source == nil || source.State != completed || form.Get("SourceRegion") != Region {
		return "", refuse("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", form.Get("SourceSnapshotId"))
	}
	s := &Snapshot{
		ID: a.newID("snap"), Owner: Self, State: pending, settles: completed, hiddenFor: 1, GiB: source.GiB, Key: source.Key,
		Tags: tagsIn(form, "TagSpecification.1.Tag"), blocks: maps.Clone(source.blocks),
	}
	if form.Get("Encrypted") == "true" || a.EncryptByDefault {
		s.Key = cmp.Or(form.Get("KmsKeyId"), source.Key, DefaultKey)
	}
	a.snapshots[s.ID] = s
	return element("snapshotId", s.ID), nil
}

func (a *Account) deleteSnapshot(form url.Values) (string, *refusal) {
	id := form.Get("SnapshotId")
	if s := a.snapshots[id]; s == nil || s.Owner != Self {
		return "", refuse("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", id)
	}
	for _, image := range a.images {
		if slices.ContainsFunc(image.Mappings, func(m Mapping) bool { return m.EBS != nil && m.EBS.Snapshot == id }) {
			return "", refuse("InvalidSnapshot.InUse", "The snapshot %s is currently in use by %s", id, image.ID)
		}
	}
	delete(a.snapshots, id)
	return element("return", true), nil
}

func (a *Account) createTags(form url.Values) (string, *refusal) {
	for i := 1; form.Has(fmt.Sprint("ResourceId.", i)); i++ {
		switch id := form.Get(fmt.Sprint("ResourceId.", i)); {
		case a.images[id] != nil:
			maps.Copy(a.images[id].Tags, tagsIn(form, "Tag"))
		case a.snapshots[id] != nil:
			maps.Copy(a.snapshots[id].Tags, tagsIn(form, "Tag"))
		default:
			return "", refuse("InvalidID", "The ID '%s' is not valid", id)
		}
	}
	return element("return", true), nil
}
