package disk

import (
	"slices"
	"testing"
)

func TestOnlyBlocksThatAreWhollyFreeAreLeftOut(t *testing.T) {
	free := []Extent{
		{Offset: 4096, Length: 2*BlockSize - 4096},   // the rest of block 0, and block 1
		{Offset: 3*BlockSize + 1, Length: BlockSize}, // parts of 3 and 4
		{Offset: 5 * BlockSize, Length: 2*BlockSize - 1},
	}
	if got, want := WithoutFree(AllBlocks(8*BlockSize), free), []int32{0, 2, 3, 4, 6, 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
