package testebs

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// pageSize is far less than a client may ask for. Every listing also starts with a page that is empty.
const pageSize = 1500

func (a *Account) routeEBS(c *call) service {
	s := service{writeError: writeJSONError, throttled: "RequestThrottledException", denied: "AccessDeniedException"}
	parts := strings.Split(c.URL.Path, "/")[2:] // what follows /snapshots
	c.SetPathValue("id", strings.Join(parts[:min(1, len(parts))], ""))
	switch {
	case len(parts) == 0:
		s.action, s.run = "StartSnapshot", a.startSnapshot
	case parts[0] == "completion":
		c.SetPathValue("id", parts[1])
		s.action, s.run = "CompleteSnapshot", a.completeSnapshot
	case len(parts) == 2:
		s.action, s.run = "ListSnapshotBlocks", a.listBlocks
	case c.Method == http.MethodPut:
		c.SetPathValue("index", parts[2])
		s.action, s.run = "PutSnapshotBlock", a.putBlock
	default:
		c.SetPathValue("index", parts[2])
		s.action, s.run = "GetSnapshotBlock", a.getBlock
	}
	return s
}

func writeJSONError(w http.ResponseWriter, r *refusal) {
	w.Header().Set("X-Amzn-Errortype", r.code)
	answerJSON(r.status, map[string]string{"__type": r.code, "Message": r.message, "Reason": r.reason})(w)
}

func answerJSON[T any](status int, value T) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(value) // the client may have gone
	}
}

func invalid(format string, args ...any) *refusal {
	return refuse("ValidationException", format, args...)
}

func encodeSum(sum [sha256.Size]byte) string { return base64.StdEncoding.EncodeToString(sum[:]) }

// direct returns a snapshot as the direct APIs see it. They see no public one, and a new one only after a while.
func (a *Account) direct(id, state string) (*Snapshot, *refusal) {
	s := a.snapshots[id]
	if s != nil && s.Owner != Self {
		return nil, invalid("the snapshot %s is public or belongs to another account", id)
	}
	if s == nil || s.hiddenFor > 0 {
		if s != nil {
			s.hiddenFor--
		}
		return nil, &refusal{status: http.StatusNotFound, code: "ResourceNotFoundException", message: fmt.Sprintf("The snapshot '%s' does not exist.", id)}
	}
	if s.State != state || s.settles != "" {
		return nil, invalid("the snapshot %s is not %s", id, state)
	}
	return s, nil
}

type startedSnapshot struct{ id, request string }

func (a *Account) startSnapshot(c *call) (func(http.ResponseWriter), *refusal) {
	var in struct {
		VolumeSize                               int
		ParentSnapshotID, ClientToken, KmsKeyArn string
		Description                              string
		Encrypted                                *bool
		Timeout                                  *int
		Tags                                     []struct{ Key, Value string }
	}
	if err := json.Unmarshal(c.body, &in); err != nil {
		return nil, invalid("%v", err)
	}
	earlier, repeated := a.started[in.ClientToken]
	switch {
	case repeated && earlier.request != string(c.body):
		return nil, &refusal{status: http.StatusConflict, code: "ConflictException", message: "the client token was used with another request"}
	case repeated:
		return answerJSON(http.StatusCreated, map[string]string{"SnapshotId": earlier.id}), nil
	case in.VolumeSize < 1 || in.VolumeSize > 65536 || len(in.Tags) > 50 || len(in.Description) > 255 || in.Timeout != nil && (*in.Timeout < 10 || *in.Timeout > 4320):
		return nil, invalid("a parameter is out of range")
	case in.ParentSnapshotID != "" && (in.Encrypted != nil || in.KmsKeyArn != ""):
		return nil, invalid("Encrypted and KmsKeyArn cannot be given with ParentSnapshotId")
	case in.KmsKeyArn != "" && (in.Encrypted == nil || !*in.Encrypted):
		return nil, invalid("KmsKeyArn needs Encrypted")
	}
	s := &Snapshot{
		Owner: Self, State: pending, GiB: in.VolumeSize, Parent: in.ParentSnapshotID, Tags: map[string]string{},
		blocks: map[int]block{}, written: map[int]block{}, hiddenFor: 3,
	}
	if a.EncryptByDefault || in.Encrypted != nil && *in.Encrypted {
		s.Key = cmp.Or(in.KmsKeyArn, DefaultKey)
	}
	if s.Parent != "" {
		parent, refused := a.direct(s.Parent, completed)
		switch {
		case refused != nil:
			return nil, refused
		case parent.GiB > s.GiB:
			return nil, invalid("the volume is smaller than its parent")
		case parent.Key == "" && a.EncryptByDefault:
			return nil, invalid("the parent is not encrypted, and the account encrypts by default")
		}
		s.Key, s.blocks = parent.Key, maps.Clone(parent.blocks)
	}
	for _, tag := range in.Tags {
		s.Tags[tag.Key] = tag.Value
	}
	s.ID = a.newID("snap")
	a.snapshots[s.ID] = s
	a.started[in.ClientToken] = startedSnapshot{id: s.ID, request: string(c.body)}
	return answerJSON(http.StatusCreated, map[string]string{"SnapshotId": s.ID}), nil
}

func (a *Account) putBlock(c *call) (func(http.ResponseWriter), *refusal) {
	s, refused := a.direct(c.PathValue("id"), pending)
	if refused != nil {
		return nil, refused
	}
	index, err := strconv.Atoi(c.PathValue("index"))
	switch {
	case err != nil || index < 0 || index >= s.GiB*blocksPerGiB:
		return nil, invalid("the block index %s is outside the volume", c.PathValue("index"))
	case len(c.body) != BlockSize || c.Header.Get("X-Amz-Data-Length") != strconv.Itoa(BlockSize):
		return nil, invalid("a block has %d bytes, not %d", BlockSize, len(c.body))
	}
	b := a.store(c.body)
	if c.Header.Get("X-Amz-Checksum-Algorithm") != "SHA256" || c.Header.Get("X-Amz-Checksum") != encodeSum(b.sum) {
		return nil, &refusal{status: http.StatusForbidden, code: "InvalidSignatureException", message: "the checksum does not match"}
	}
	s.blocks[index], s.written[index] = b, b
	return answerJSON(http.StatusCreated, struct{}{}), nil
}

// completeSnapshot says "pending" even to a wrong count or sum. The snapshot's state shows that later.
func (a *Account) completeSnapshot(c *call) (func(http.ResponseWriter), *refusal) {
	s, refused := a.direct(c.PathValue("id"), pending)
	if refused != nil {
		return nil, refused
	}
	var sums []byte
	for _, index := range slices.Sorted(maps.Keys(s.written)) {
		sum := s.written[index].sum
		sums = append(sums, sum[:]...)
	}
	s.settles, s.hiddenFor = completed, 1
	if sum := c.Header.Get("X-Amz-Checksum"); sum != "" && sum != encodeSum(sha256.Sum256(sums)) {
		s.settles, s.stateMessage = "error", "the checksum does not match"
	}
	if c.Header.Get("X-Amz-Changedblockscount") != strconv.Itoa(len(s.written)) {
		s.settles, s.stateMessage = "error", "the count of changed blocks does not match"
	}
	if c.fault == Corrupt {
		s.settles, s.stateMessage = "error", "an internal error has occurred"
	}
	return answerJSON(http.StatusAccepted, map[string]string{"Status": pending}), nil
}

func blockToken(s *Snapshot, index int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s/%d/%d", s.ID, s.listing, index))
}

func (a *Account) listBlocks(c *call) (func(http.ResponseWriter), *refusal) {
	s, refused := a.direct(c.PathValue("id"), completed)
	if refused != nil {
		return nil, refused
	}
	if limit, err := strconv.Atoi(cmp.Or(c.URL.Query().Get("maxResults"), "100")); err != nil || limit < 100 || limit > 10000 {
		return nil, invalid("maxResults must be from 100 to 10000")
	}
	type listed struct {
		BlockIndex int
		BlockToken string
	}
	page := struct {
		Blocks                []listed
		BlockSize, VolumeSize int
		NextToken             string `json:",omitempty"`
	}{BlockSize: BlockSize, VolumeSize: s.GiB, NextToken: "0"}
	token := c.URL.Query().Get("pageToken")
	if token == "" {
		s.listing++
		return answerJSON(http.StatusOK, page), nil
	}
	indexes := slices.Sorted(maps.Keys(s.blocks))
	from, err := strconv.Atoi(token)
	if err != nil || from > len(indexes) {
		return nil, invalid("the page token is not valid")
	}
	to := min(from+pageSize, len(indexes))
	for _, index := range indexes[from:to] {
		page.Blocks = append(page.Blocks, listed{index, blockToken(s, index)})
	}
	if page.NextToken = strconv.Itoa(to); to == len(indexes) {
		page.NextToken = ""
	}
	return answerJSON(http.StatusOK, page), nil
}

func (a *Account) getBlock(c *call) (func(http.ResponseWriter), *refusal) {
	s, refused := a.direct(c.PathValue("id"), completed)
	if refused != nil {
		return nil, refused
	}
	index, _ := strconv.Atoi(c.PathValue("index")) // no token fits what is not a number
	b, written := s.blocks[index]
	if !written || c.URL.Query().Get("blockToken") != blockToken(s, index) {
		return nil, invalid("the block token is not valid")
	}
	return func(w http.ResponseWriter) {
		data := a.load(b)
		if c.fault == Corrupt {
			data[BlockSize/2]++
		}
		w.Header().Set("X-Amz-Data-Length", strconv.Itoa(BlockSize))
		w.Header().Set("X-Amz-Checksum", encodeSum(b.sum))
		w.Header().Set("X-Amz-Checksum-Algorithm", "SHA256")
		_, _ = w.Write(data) // the client may have gone
	}, nil
}

func (a *Account) getParameter(c *call) (func(http.ResponseWriter), *refusal) {
	var in struct{ Name string }
	err := json.Unmarshal(c.body, &in)
	value, found := a.Parameters[in.Name]
	if err != nil || !found {
		return nil, refuse("ParameterNotFound", "")
	}
	return answerJSON(http.StatusOK, map[string]map[string]string{"Parameter": {"Name": in.Name, "Value": value}}), nil
}
