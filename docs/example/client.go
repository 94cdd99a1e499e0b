package main

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/services/jobs"
)

// newClient returns a client that reaches only public addresses. Tenants choose the
// URLs, and could otherwise aim it at your network. It checks the address that it
// dials, as a name can resolve to anything, and follows no redirect and no proxy.
// What you keep private on a public address needs a firewall as well.
func newClient(allowLoopback bool) *http.Client {
	check := func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		if ip := target.Addr().Unmap(); isPublic(ip) || allowLoopback && ip.IsLoopback() {
			return nil
		}
		return jobs.GiveUp(fmt.Errorf("%s is not a public address", target.Addr()))
	}
	dialer := &net.Dialer{Control: check}
	return &http.Client{
		Transport:     &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       10 * time.Second,
	}
}

// special are ranges that may lead inside a network, though netip does not call them private.
var special = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/3"), // these three can hold an IPv4 address
	netip.MustParsePrefix("2001::/32"),
	netip.MustParsePrefix("2002::/16"),
	netip.MustParsePrefix("fec0::/10"),
}

func isPublic(ip netip.Addr) bool {
	isSpecial := slices.ContainsFunc(special, func(p netip.Prefix) bool { return p.Contains(ip.WithZone("")) })
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !isSpecial
}
