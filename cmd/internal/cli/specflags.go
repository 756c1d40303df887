package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// specFlags say what to bake, and how to fetch it.
type specFlags struct {
	input       spec.Input
	trust       trustFlags
	plainHTTP   []string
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
	flags.StringArrayVarP(&f.input.Files, "file", "f", nil, "spec `FILE` (repeats; default "+spec.DefaultFile+", if it exists and no image is named)")
	flags.StringVar(&f.input.PauseImage, "pause-image", "", "`REF` of the pause image (default "+spec.DefaultPauseImage+")")
	flags.StringVar(&f.input.PauseName, "pause-name", "", "`NAME` of the pause image on the node (default "+spec.DefaultPauseName+")")
	flags.BoolVar(&f.input.AdoptPause, "adopt-pause", false, "keep the pause image that the node has, and fetch none")
	flags.StringArrayVar(&f.input.ImagesFrom, "images-from", nil, "`FILE` that lists images, one a line, or - for stdin (repeats)")
	flags.StringArrayVar(&f.input.Manifests, "manifests", nil, "file or folder of Kubernetes manifests at `PATH`, whose pod templates name images, or - for stdin (repeats)")
	flags.StringArrayVar(&f.input.ManifestsAll, "manifests-all", nil, "as --manifests `PATH`, with all that \"prebake images --all\" finds (repeats)")
	flags.StringArrayVar(&f.input.Platforms, "platform", nil, "`OS/ARCH` to fetch, or all for each image's whole index (repeats; default linux on this machine's architecture)")
	flags.StringVar(&f.input.LockFile, "lock-file", "", "lock `FILE` (default "+spec.DefaultLockFile+", beside the spec file or else here)")
	flags.IntVar(&f.concurrency, "concurrency", 0, "make at most `N` requests at once (default 16)")
	flags.DurationVar(&f.firstByte, "first-byte-timeout", 0, "wait this `DURATION` for a registry or proxy to start its answer (default 10m)")
	f.trust.register(cmd)
	addCacheFlag(cmd, &f.cacheDir)
	addPlainHTTPFlag(cmd, &f.plainHTTP)
	cmd.MarkFlagsMutuallyExclusive("pause-image", "adopt-pause")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagFilename("file", "yaml", "yml")
	_ = cmd.RegisterFlagCompletionFunc("platform", cobra.FixedCompletions([]string{"linux/amd64", "linux/arm64", spec.AllPlatforms}, cobra.ShellCompDirectiveNoFileComp))
}

func addCacheFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "cache-dir", "", "`DIR` of the download cache")
	_ = cmd.MarkFlagDirname("cache-dir")
}

func addPlainHTTPFlag(cmd *cobra.Command, hosts *[]string) {
	cmd.Flags().StringArrayVar(hosts, "plain-http", nil, "reach the registry `HOST` without TLS (repeats; loopback needs no flag)")
}

func plainHTTPRegistries(hosts []string) []spec.Registry {
	var registries []spec.Registry
	for _, host := range hosts {
		registries = append(registries, spec.Registry{Host: host, PlainHTTP: true})
	}
	return registries
}

// options merges the flags, their files and the images in args. The caller sets Reporting.
func (f *specFlags) options(cmd *cobra.Command, args []string) (builder.FetchOptions, error) {
	opts := builder.FetchOptions{CacheDir: f.cacheDir, Concurrency: f.concurrency, FirstByteTimeout: f.firstByte}
	if err := opts.Validate(); err != nil {
		return opts, usageError{err}
	}
	in := f.input
	in.TrustFile = f.trust.file
	in.CosignKeys = f.trust.cosignKeys
	in.Stdin = cmd.InOrStdin()
	in.Discover = true
	in.Logger = newLogger(cmd.ErrOrStderr())
	in.Registries = plainHTTPRegistries(f.plainHTTP)
	for _, arg := range args {
		in.Images = append(in.Images, spec.Image{Source: arg})
	}
	loaded, err := loadSpec(cmd, in)
	if err != nil && hasMistakeInFlags(in) {
		return opts, usageError{err}
	}
	opts.Spec = loaded
	return opts, err
}

// files returns the files that the flags name or imply, given the spec that they have made.
func (f *specFlags) files(loaded spec.Spec) []string {
	others := []string{spec.DefaultFile, loaded.LockFile, f.trust.file}
	return slices.Concat(f.input.Files, f.input.ImagesFrom, f.input.Manifests, f.input.ManifestsAll, f.trust.cosignKeys, others)
}

func loadSpec(cmd *cobra.Command, in spec.Input) (spec.Spec, error) {
	return untilSignal(cmd.Context(), func() (spec.Spec, error) { return spec.Load(in) })
}

// hasMistakeInFlags reports whether in is wrong whatever its files hold.
func hasMistakeInFlags(in spec.Input) bool {
	_, err := spec.Load(spec.Input{
		PauseImage: in.PauseImage,
		PauseName:  in.PauseName,
		AdoptPause: in.AdoptPause,
		Images:     in.Images,
		Platforms:  in.Platforms,
		Registries: in.Registries,
	})
	return err != nil
}
