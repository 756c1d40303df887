package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// archiveTime is the date of every member, so that one commit and one Go release give one set of bytes.
var archiveTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// file is an archive, or a member of one.
type file struct {
	name string
	mode fs.FileMode
	data []byte
}

// dist writes an archive of each program for each platform. Each program has its own SHA256SUMS,
// because "packer init" takes every line of the plugin's for a plugin.
func dist(c *compiler, platforms []string, out string) error {
	for _, name := range []string{cli, plugin} {
		var sums []byte
		for _, text := range slices.Sorted(slices.Values(platforms)) {
			goos, arch, ok := strings.Cut(text, "/")
			if !ok {
				return fmt.Errorf("platform %q: write it as OS/ARCH", text)
			}
			archive, err := c.archive(name, platform{goos, arch})
			if err != nil {
				return err
			}
			if err := write(filepath.Join(out, archive.name), archive.data, archive.mode); err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%s  %s\n", checksum(archive.data), archive.name)
		}
		if err := write(filepath.Join(out, name+"_v"+c.version+"_SHA256SUMS"), sums, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (c *compiler) archive(name string, p platform) (file, error) {
	program, err := c.program(name, p)
	if err != nil {
		return file{}, err
	}
	text, err := c.notices(name, p)
	if err != nil {
		return file{}, err
	}
	notices := file{noticesFile, 0o644, text}

	if name == plugin {
		return zipOf(c.pluginName(p), file{c.pluginName(p) + p.exe(), 0o755, program}, notices)
	}
	stem := fmt.Sprintf("%s_v%s_%s_%s", name, c.version, p.os, p.arch)
	if p.os == "windows" {
		return zipOf(stem, file{name + p.exe(), 0o755, program}, notices)
	}
	return tarGzOf(stem, file{name, 0o755, program}, notices)
}

func zipOf(stem string, members ...file) (file, error) {
	var buf bytes.Buffer
	archive := zip.NewWriter(&buf)
	for _, member := range members {
		header := &zip.FileHeader{Name: member.name, Method: zip.Deflate, Modified: archiveTime}
		header.SetMode(member.mode)
		w, err := archive.CreateHeader(header)
		if err != nil {
			return file{}, err
		}
		if _, err := w.Write(member.data); err != nil {
			return file{}, err
		}
	}
	err := archive.Close()
	return file{stem + ".zip", 0o644, buf.Bytes()}, err
}

func tarGzOf(stem string, members ...file) (file, error) {
	var buf bytes.Buffer
	compressor := gzip.NewWriter(&buf)
	archive := tar.NewWriter(compressor)
	for _, member := range members {
		header := &tar.Header{Name: member.name, Mode: int64(member.mode), Size: int64(len(member.data)), ModTime: archiveTime}
		if err := archive.WriteHeader(header); err != nil {
			return file{}, err
		}
		if _, err := archive.Write(member.data); err != nil {
			return file{}, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return file{stem + ".tar.gz", 0o644, buf.Bytes()}, err
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
