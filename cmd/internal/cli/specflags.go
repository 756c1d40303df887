package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// specFlags say what to bake, and how to fetch it.
type specFlags struct {
	input       spec.Input
	settings    settingsFlags
	cacheDir    string
	concurrency int
	firstByte   time.Duration
}

func (f *specFlags) register(cmd *cobra.Command) {
	f.registerSources(cmd)
	cmd.Flags().BoolVar(&f.input.IgnoreLock, "no-lock", false, "use no lock file, and take the tags as they are now")
	cmd.Flags().BoolVar(&f.input.RequireLock, "locked", false, "fail if there is no lock file")
	cmd.MarkFlagsMutuallyExclusive("no-lock", "lock-file")
	cmd.MarkFlagsMutuallyExclusive("no-lock", "locked")
}

// registerSources registers all but the flags that make no sense for `lock`.
func (f *specFlags) registerSources(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.input.PauseImage, "pause-image", "", "`REF` of the pause image (default "+spec.DefaultPauseImage+")")
	flags.StringVar(&f.input.PauseName, "pause-name", "", "`NAME` of the pause image on the node (default "+spec.DefaultPauseName+")")
	flags.BoolVar(&f.input.AdoptPause, "adopt-pause", false, "keep the pause image that the node has, and fetch none")
	flags.StringArrayVar(&f.input.ImagesFrom, "images-from", nil, "`FILE` that lists images, one a line, or - for stdin (repeats)")
	flags.StringArrayVar(&f.input.Manifests, "manifests", nil, "file or folder of Kubernetes manifests at `PATH`, whose pod templates name images, or - for stdin (repeats)")
	flags.StringArrayVar(&f.input.ManifestsAll, "manifests-all", nil, "as --manifests `PATH`, with all that \"prebake images --all\" finds (repeats)")
	flags.StringArrayVar(&f.input.Platforms, "platform", nil, "`OS/ARCH` to fetch, or all for each image's whole index (repeats; default linux on this machine's architecture)")
	flags.StringVar(&f.input.LockFile, "lock-file", "", "lock `FILE` (default: the lock beside the spec file, or else the "+spec.DefaultLockFile+" in the working folder)")
	flags.IntVar(&f.concurrency, "concurrency", 0, "make at most `N` requests at once (default 16)")
	flags.DurationVar(&f.firstByte, "first-byte-timeout", 0, "wait this `DURATION` for a registry or proxy to start its answer (default 10m)")
	f.settings.registerFile(cmd, "that says what to bake")
	f.settings.registerTrust(cmd)
	f.settings.registerPlainHTTP(cmd)
	addCacheFlag(cmd, &f.cacheDir)
	cmd.MarkFlagsMutuallyExclusive("pause-image", "adopt-pause")
	completeWith(cmd, "platform", "linux/amd64", "linux/arm64", spec.AllPlatforms)
}

func addCacheFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "cache-dir", "", "`DIR` of the download cache")
	_ = cmd.MarkFlagDirname("cache-dir")
}

// options merges the flags, their files and the images in args. The caller sets Reporting.
func (f *specFlags) options(cmd *cobra.Command, args []string) (builder.FetchOptions, error) {
	opts, err := f.fetchOptions()
	if err == nil {
		opts.Spec, err = loadInput(cmd, f.inputWith(cmd, args), spec.Load)
	}
	return opts, err
}

// fetchOptions returns the options without their spec.
func (f *specFlags) fetchOptions() (builder.FetchOptions, error) {
	opts := builder.FetchOptions{CacheDir: f.cacheDir, Concurrency: f.concurrency, FirstByteTimeout: f.firstByte}
	if err := opts.Validate(); err != nil {
		return opts, usageError{err}
	}
	return opts, nil
}

func (f *specFlags) inputWith(cmd *cobra.Command, images []string) spec.Input {
	in := f.settings.input(cmd, f.input)
	for _, source := range images {
		in.Images = append(in.Images, spec.Image{Source: source})
	}
	return in
}
