package guest

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

//go:embed job.sh
var jobScript string

// Job is one run of an uploaded program, as root.
type Job struct {
	// Program is the name that it was uploaded under.
	Program string
	Args    []string
	// Env is added to its environment, by way of Secrets. The keys must be valid names.
	Env map[string]string
	// Secrets is a [Guest.SecretStage]. Only Env needs one.
	Secrets *Stage
	// Input is its standard input, if [Guest.TakesInput]. The program takes a read error for the end,
	// and the communicator may go on reading when Run has returned.
	Input io.Reader
	// Report is a text file of the guest to bring back if the program succeeds.
	Report string
	// Log gets each line of its standard error.
	Log func(line string)
}

// Output is what a job gives back. One that failed may still have a Stdout.
type Output struct{ Stdout, Report []byte }

// Run runs a job, and uses up the stage. If ctx is cancelled it stops the job and waits for its end.
func (s *Stage) Run(ctx context.Context, job Job) (Output, error) {
	if err := s.putScript(ctx, job); err != nil {
		return Output{}, err
	}
	run := s.g.asRoot("exec /bin/sh " + s.Path("job.sh"))
	if job.Input != nil {
		run.stdin = job.Input
	}
	var out Output
	exited, err := s.g.start(ctx, run, func(line string) {
		if text, ok := strings.CutPrefix(line, "@stdout "); ok {
			out.Stdout = append(out.Stdout, text+"\n"...)
		} else if text, ok := strings.CutPrefix(line, "@report "); ok {
			out.Report = append(out.Report, text+"\n"...)
		} else {
			job.Log(line)
		}
	})
	if err != nil {
		return Output{}, err
	}
	select {
	case status := <-exited:
		if status != 0 {
			return out, statusError(status, "")
		}
		return out, nil
	case <-ctx.Done():
		return Output{}, errors.Join(ctx.Err(), s.stop(ctx, exited))
	}
}

func (s *Stage) stop(ctx context.Context, exited <-chan int) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// This fails if the job has just ended and taken the folder with it.
	_, err := s.g.output(ctx, command{line: "touch " + s.Path("cancel")})
	select {
	case <-exited:
		return nil
	case <-ctx.Done():
		return errors.Join(errors.New("the work on the guest did not stop"), err)
	}
}

func (s *Stage) putScript(ctx context.Context, job Job) error {
	secrets := ""
	if job.Secrets != nil {
		secrets = job.Secrets.dir
		var env strings.Builder
		for _, key := range slices.Sorted(maps.Keys(job.Env)) {
			fmt.Fprintf(&env, "export %s\n", quote(key+"="+job.Env[key]))
		}
		if err := job.Secrets.PutText(ctx, "environment", env.String()); err != nil {
			return err
		}
	}
	words := []string{quote(s.Path(job.Program))}
	for _, arg := range job.Args {
		words = append(words, quote(arg))
	}
	head := fmt.Sprintf("stage=%s secrets=%s report=%s has_input=%t\nset -- %s\n",
		quote(s.dir), quote(secrets), quote(job.Report), job.Input != nil, strings.Join(words, " "))
	// A checkout on Windows may have given the script CRLF.
	return s.PutText(ctx, "job.sh", head+strings.ReplaceAll(jobScript, "\r", ""))
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
