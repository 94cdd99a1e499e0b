package httpserver

import (
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// inOwnNetwork runs the calling test again, in a process with a network
// namespace of its own. It reports true in that process.
func inOwnNetwork(t *testing.T) bool {
	const marker = "HTTPSERVER_TEST_IN_OWN_NETWORK"
	if os.Getenv(marker) != "" {
		return true
	}
	if err := unix.Access("/dev/net/tun", unix.W_OK); err != nil && os.Getenv("CI") == "" {
		t.Skip("this user may not make a TUN device:", err)
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), marker+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	if os.IsPermission(err) && os.Getenv("CI") == "" {
		t.Skip("this user may not make a network namespace:", err)
	}
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

// A link delays each packet between a client and a server on this host. It is a
// TUN device that hands a packet back with its two addresses swapped, so whoever
// dials farIP reaches nearIP, and seems to call from farIP. It needs no netem.
type link struct {
	device *os.File
	delay  time.Duration
	passes func(tcpFlags byte) bool
}

const nearIP, farIP = "10.0.0.1", "10.0.0.2"

func newLink(t *testing.T, delay time.Duration, passes func(tcpFlags byte) bool) {
	l := link{device: newDevice(t), delay: delay, passes: passes}
	var carrying sync.WaitGroup
	carrying.Go(l.carry)
	t.Cleanup(func() {
		l.device.Close()
		carrying.Wait()
	})
}

func newDevice(t *testing.T) *os.File {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(err)
	request, err := unix.NewIfreq("slow0")
	must(err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	must(unix.IoctlIfreq(tun, unix.TUNSETIFF, request))

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(err)
	defer unix.Close(socket)
	must(request.SetInet4Addr(net.ParseIP(nearIP).To4()))
	must(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
	must(request.SetInet4Addr(net.ParseIP(farIP).To4()))
	must(unix.IoctlIfreq(socket, unix.SIOCSIFDSTADDR, request))
	request.SetUint16(unix.IFF_UP)
	must(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
	return os.NewFile(uintptr(tun), "tun")
}

func (l link) carry() {
	const source, destination, tcp = 12, 16, 20 // offsets in an IPv4 packet
	type packet struct {
		bytes []byte
		due   time.Time
	}
	underWay := make(chan packet, 1000)
	var delivering sync.WaitGroup
	defer delivering.Wait()
	defer close(underWay)
	delivering.Go(func() {
		for p := range underWay {
			time.Sleep(time.Until(p.due))
			_, _ = l.device.Write(p.bytes) // the test may be over
		}
	})

	buffer := make([]byte, 2000)
	for {
		n, err := l.device.Read(buffer)
		if err != nil {
			return
		}
		p := buffer[:n]
		isIPv4 := p[0]>>4 == 4
		if isIPv4 && l.passes(p[tcp+13]) {
			swapped := slices.Concat(p[:source], p[destination:tcp], p[source:destination], p[tcp:]) // the sums hold
			underWay <- packet{swapped, time.Now().Add(l.delay)}
		}
	}
}
