package test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

// certificate returns the files of a self-signed certificate for loopback.
func certificate(t *testing.T) (cert, secret string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}},
		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	dir := rig.Dir(t)
	write := func(kind string, data []byte) string {
		return rig.WriteFile(t, dir, kind, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})))
	}
	return write("CERTIFICATE", der), write("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
}

// useRedisOverTLS returns a Redis, and its port for TLS and its certificate.
func (s *site) useRedisOverTLS(args ...string) (port, cert string) {
	cert, secret := certificate(s.T)
	port = strconv.Itoa(rig.Port())
	s.useRedis(append(args, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", secret, "--tls-auth-clients", "no")...)
	return port, cert
}

// burst fills both of an API's pools, and wants every call to succeed.
func burst(t *testing.T, p instance) {
	t.Helper()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { has(t, p.do("GET /blpop?seconds=0.1", ""), "200 OK") })
		callers.Go(func() { has(t, p.do("POST /worker/ping", ""), "202") })
		callers.Go(func() { has(t, p.do("GET /health", ""), "200 OK") })
		callers.Go(func() { has(t, p.do("GET /worker/status", ""), "200 OK") })
	}
	callers.Wait()
}

func TestConnectionsThatRedisClosedCostNoCall(t *testing.T) {
	s := newSite(t)
	port, cert := s.useRedisOverTLS()
	s.env[1] = "REDIS_URL=rediss://127.0.0.1:" + port
	p := s.start("SERVICES=api", "REDIS_CA_FILE="+cert)
	burst(t, p)
	rig.Must(t, s.redis.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
	burst(t, p)
}

// forgetfulProxy passes connections on to a port. After forget, those that were
// open stay open, and carry nothing.
func forgetfulProxy(t *testing.T, to int) (addr string, forget func()) {
	socket, err := net.Listen("tcp", rig.Addr(rig.Port()))
	rig.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	var era atomic.Int32
	serve := func(client net.Conn, born int32) {
		defer client.Close()
		server, err := net.Dial("tcp", rig.Addr(to))
		if err != nil {
			return
		}
		defer server.Close()
		go io.Copy(client, server) //nolint:errcheck // it ends with the connection
		for buffer := make([]byte, 4096); err == nil; {
			var n int
			if n, err = client.Read(buffer); era.Load() == born {
				_, _ = server.Write(buffer[:n])
			}
		}
	}
	go func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			go serve(client, era.Load())
		}
	}()
	return socket.Addr().String(), func() { era.Add(1) }
}

func TestConnectionsThatAProxyForgotCostNoCall(t *testing.T) {
	s := newSite(t)
	addr, forget := forgetfulProxy(t, s.useRedis().Port)
	p := s.start("SERVICES=api", "REDIS_ADDR="+addr)
	burst(t, p)
	forget()
	time.Sleep(2 * time.Second) // they rest
	burst(t, p)
}

func TestALongTaskFinishesOnceOnAFullRedis(t *testing.T) {
	s := newLongSite(t)
	p := s.start()
	s.ping("long", "42s")
	p.Await("task began")
	rig.Must(t, s.redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	has(t, p.do("GET /health", ""), "503", `"database":"up","redis":"down"`)
	rig.Until(t, "it has ended", func() bool { return strings.Contains(p.Log(), "task completed") || s.state("long") != "active 0" })
	has(t, p.Await("task completed").Log(), "!task failed", "!dead worker", "!ERR")
	has(t, p.do("GET /worker/status", ""), `"workers":1`)
	equal(t, "runs", strings.Count(p.Log(), "task began"), 1)
}

func TestARedisThatCannotTakeOurWritesIsRefused(t *testing.T) {
	s := newSite(t)
	user := func(rules string) []string { return strings.Fields("--user default on nopass " + rules) }
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(rig.Port())}, "is a Cluster"},
		{[]string{"--replicaof", "127.0.0.1", strconv.Itoa(rig.Port())}, "is a read-only replica"},
		{user("~asynq:* &* +@all"), "its ACL must allow"},
		{user("~* &* +@all -@list"), "its ACL must allow"},
	} {
		s.useRedis(c.args...)
		p := s.launch()
		equal(t, "exit code", p.Exit(), 1)
		has(t, p.Log(), c.want, "!INF ready")
	}

	s.useRedis(user("~asynq:* ~lastcall:* &asynq:* +@all -@admin")...) // as that error advises
	p := s.start()
	has(t, p.do("POST /worker/ping", ""), "202")
	has(t, p.Await("task completed").Log(), "!WRN", "!ERR")
}

func TestHealthTellsOfARedisThatBecameAReplica(t *testing.T) {
	s := newSite(t)
	s.useRedis()
	p := s.start("SERVICES=api")
	rig.Must(t, s.redis.Do(t.Context(), "REPLICAOF", "127.0.0.1", rig.Port()).Err())
	has(t, p.do("GET /health", ""), "503", `"redis":"down"`)
	rig.Must(t, s.redis.Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	has(t, p.do("GET /health", ""), "200 OK")
}

func TestTheApplicationsCallsCannotStarveOurs(t *testing.T) {
	s := newSite(t)
	p := s.start("SERVICES=api")
	for range 4 {
		go p.do("GET /blpop?seconds=60", "")
	}
	rig.Until(t, "they block", func() bool { return strings.Contains(s.redis.Info(t.Context()).Val(), "blocked_clients:4") })
	has(t, p.do("POST /worker/ping", ""), "202")
	has(t, p.do("GET /health", ""), "200 OK")
}

func TestAnAsynqWithOtherScriptsIsRefused(t *testing.T) {
	s := newSite(t)
	dir := rig.Dir(t)
	sh := exec.Command("sh", "-ec", `
		cp -R "$(go list -m -f '{{.Dir}}' github.com/hibiken/asynq)" "$0/asynq"
		chmod -R u+w "$0/asynq"
		sed -i 's/^var requeueCmd = redis.NewScript(.$/&\n-- changed/' "$0/asynq/internal/rdb/rdb.go"
		cp go.mod go.sum "$0"
		go mod edit -replace "github.com/hibiken/asynq=$0/asynq" "$0/go.mod"
		go build -modfile "$0/go.mod" -race -ldflags=-w -o "$0/app" .`, dir)
	sh.Dir, sh.Stderr = rig.Root(), os.Stderr
	rig.Must(t, sh.Run())
	has(t, run(t, "", s.env, filepath.Join(dir, "app")), "exit 1", "github.com/hibiken/asynq@v0.26.0", "!worker starting")
}
