package testnode

import (
	"os/exec"
	"strconv"
)

// CommitSeed returns a seed that is taken from the checked-out commit. So each commit tries other random cases,
// and a rerun of the same commit tries the same ones. Outside a git checkout it is 1.
func CommitSeed() uint64 {
	commit, _ := exec.Command("git", "rev-parse", "HEAD").Output()
	seed, err := strconv.ParseUint(string(commit[:min(8, len(commit))]), 16, 64)
	if err != nil {
		return 1
	}
	return seed
}
