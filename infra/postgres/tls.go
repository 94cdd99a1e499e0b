package postgres

import (
	"cmp"
	"strings"

	"github.com/lib/pq"
)

// noCertificate is a path at which there can be no file.
const noCertificate = "/dev/null/none"

// addTLS reads the parameters of TLS into cfg.
func (r *reader) addTLS(cfg *pq.Config) {
	cfg.SSLMode = r.sslMode()
	cfg.SSLCert = r.text("sslcert")
	cfg.SSLKey = r.text("sslkey")
	cfg.SSLRootCert = r.text("sslrootcert")
	cfg.SSLInline = r.flag("sslinline", false)
	cfg.SSLSNI = r.flag("sslsni", true)
	cfg.SSLNegotiation = pq.SSLNegotiation(r.choice("sslnegotiation", "postgres", "direct"))
	cfg.SSLMinProtocolVersion = r.tlsVersion("ssl_min_protocol_version")
	cfg.SSLMaxProtocolVersion = r.tlsVersion("ssl_max_protocol_version")
	if strings.EqualFold(r.text("sslcertmode"), "disable") {
		cfg.SSLCert = noCertificate
	}

	lowest := cmp.Or(cfg.SSLMinProtocolVersion, pq.SSLProtocolVersionTLS12)
	if cfg.SSLMaxProtocolVersion != "" && cfg.SSLMaxProtocolVersion < lowest {
		r.refuse("ssl_max_protocol_version", "must not be below ssl_min_protocol_version, which defaults to TLSv1.2")
	}
	if cfg.SSLRootCert == "system" && cfg.SSLMode != pq.SSLModeVerifyFull {
		r.refuse("sslmode", "must be verify-full with sslrootcert=system")
	}
	switch cfg.SSLMode {
	case pq.SSLModeDisable, pq.SSLModeAllow, pq.SSLModePrefer:
		if cfg.SSLNegotiation == pq.SSLNegotiationDirect {
			r.refuse("sslmode", "must be require, verify-ca or verify-full with sslnegotiation=direct")
		}
	case pq.SSLModeRequire, pq.SSLModeVerifyCA, pq.SSLModeVerifyFull:
		if !cfg.SSLInline && cfg.SSLRootCert != "system" {
			r.checkRoots(cfg.SSLMode, cfg.SSLRootCert)
		}
	}
}

func (r *reader) sslMode() pq.SSLMode {
	if mode := r.text("sslmode"); strings.HasPrefix(mode, "pqgo-") { // from pq.RegisterTLSConfig
		return pq.SSLMode(mode)
	}
	fallback := "prefer"
	if r.text("sslrootcert") == "system" {
		fallback = "verify-full"
	}
	mode := r.choice("sslmode", "disable", "allow", "prefer", "require", "verify-ca", "verify-full")
	return pq.SSLMode(cmp.Or(mode, fallback))
}

func (r *reader) tlsVersion(name string) pq.SSLProtocolVersion {
	version := r.choice(name, "TLSv1", "TLSv1.0", "TLSv1.1", "TLSv1.2", "TLSv1.3")
	if version == "TLSv1" {
		return pq.SSLProtocolVersionTLS10
	}
	return pq.SSLProtocolVersion(version)
}

// checkRoots refuses the cases in which lib/pq would verify less than was
// asked for, and say nothing.
func (r *reader) checkRoots(mode pq.SSLMode, named string) {
	hasRoots := exists(cmp.Or(named, inHome(".postgresql/root.crt")))
	switch {
	case !hasRoots && named != "":
		r.refuse("sslrootcert", "names no file that can be read; correct the path, or write sslrootcert=system")
	case !hasRoots && mode == pq.SSLModeVerifyCA: // any public certificate would pass
		r.refuse("sslmode", "verify-ca needs sslrootcert; name your authority's file, or write sslmode=verify-full")
	case hasRoots && exists(inHome(".postgresql/root.crl")):
		r.refuse("sslcrl", "defaults to ~/.postgresql/root.crl, which the driver cannot apply; "+
			"move it away, and name in sslrootcert only what you still trust")
	}
}
