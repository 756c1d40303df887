package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// archiveTime is the date of every member, so that one commit and one Go release give one set of bytes.
var archiveTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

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
			file, data, err := archive(c, name, platform{goos, arch})
			if err == nil {
				err = write(filepath.Join(out, file), data, 0o644)
			}
			if err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%s  %s\n", checksum(data), file)
		}
		if err := write(filepath.Join(out, name+"_v"+c.version+"_SHA256SUMS"), sums, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func archive(c *compiler, name string, p platform) (file string, data []byte, err error) {
	program, err := c.program(name, p)
	if err != nil {
		return "", nil, err
	}
	file, member := fmt.Sprintf("%s_v%s_%s_%s", name, c.version, p.os, p.arch), name
	if name == plugin {
		file, member = c.pluginName(p), c.pluginName(p)
	}
	if name == plugin || p.os == "windows" {
		data, err = zipOf(member+p.exe(), program)
		return file + ".zip", data, err
	}
	data, err = tarGzOf(member, program)
	return file + ".tar.gz", data, err
}

func zipOf(name string, program []byte) ([]byte, error) {
	var buf bytes.Buffer
	archive := zip.NewWriter(&buf)
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: archiveTime}
	header.SetMode(0o755)
	w, err := archive.CreateHeader(header)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(program)
	err = errors.Join(err, archive.Close())
	return buf.Bytes(), err
}

func tarGzOf(name string, program []byte) ([]byte, error) {
	var buf bytes.Buffer
	compressor := gzip.NewWriter(&buf)
	archive := tar.NewWriter(compressor)
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program)), ModTime: archiveTime}); err != nil {
		return nil, err
	}
	_, err := archive.Write(program)
	err = errors.Join(err, archive.Close(), compressor.Close())
	return buf.Bytes(), err
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
