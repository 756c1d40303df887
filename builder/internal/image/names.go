package image

import (
	"slices"
)

// AllRegions stands for every region in a list of them.
const AllRegions = "all"

// WithRegions returns own and aliases, and the names that the EKS registries of regions give the image.
// Those follow the names that are on an EKS registry already, or else the image's own.
func WithRegions(own, aliases []Source, regions []string) []Source {
	names := slices.Concat(own, aliases)
	models := slices.DeleteFunc(slices.Clone(names), func(s Source) bool { return !IsEKS(s.Host()) })
	if len(models) == 0 {
		models = own
	}
	if len(models) == 0 {
		models = aliases
	}
	if slices.Contains(regions, AllRegions) {
		regions = EKSRegions()
	}
	for _, model := range models {
		for _, region := range regions {
			for _, host := range EKSHosts(region) {
				names = append(names, Source{Repository: host + "/" + model.RepositoryPath(), Tag: model.Tag, Digest: model.Digest})
			}
		}
	}
	return names
}
