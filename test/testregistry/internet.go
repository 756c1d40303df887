package testregistry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// Internet serves HTTPS hosts of any name on loopback. They are reached through Proxy, which knows no others.
type Internet struct {
	Proxy string
	// CertFile is the hosts' self-signed certificate. With KeyFile it is also a client certificate that they trust.
	CertFile, KeyFile string
}

// NewInternet starts a server for each host.
func NewInternet(t testing.TB, clients tls.ClientAuthType, hosts map[string]http.Handler) Internet {
	dir := t.TempDir()
	in := Internet{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	cert := in.makeCertificate(t, slices.Collect(maps.Keys(hosts)))
	trusted := x509.NewCertPool()
	trusted.AddCert(cert.Leaf)
	addresses := map[string]string{}
	for host, handler := range hosts {
		s := httptest.NewUnstartedServer(handler)
		s.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: clients, ClientCAs: trusted}
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.StartTLS()
		t.Cleanup(s.Close)
		addresses[host] = s.Listener.Addr().String()
	}
	in.Proxy = Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		host := strings.TrimSuffix(req.Host, ":443")
		switch {
		case hosts[host] == nil:
			http.Error(w, "no such host", http.StatusBadGateway)
		case req.Method == http.MethodConnect:
			tunnel(w, addresses[host])
		default:
			hosts[host].ServeHTTP(w, req)
		}
	})).URL
	return in
}

func tunnel(w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(server, client); _ = server.(*net.TCPConn).CloseWrite() }()
	_, _ = io.Copy(client, server)
}

func (in Internet) makeCertificate(t testing.TB, names []string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = "prebake test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	check(t, os.WriteFile(in.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	check(t, os.WriteFile(in.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	cert, err := tls.LoadX509KeyPair(in.CertFile, in.KeyFile)
	check(t, err)
	return cert
}
