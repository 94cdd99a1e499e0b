package redis

import (
	"bufio"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// suspectAfter is how long a connection may rest before it is tested with a PING.
const suspectAfter = 1500 * time.Millisecond

var errDiedIdle = errors.New("the connection died while idle")

// A conn lets go-redis find out that a connection has died before it sends a
// command on it, as these clients never send one twice. Each time go-redis takes
// a connection from its pool it asks for the socket, and looks whether the server
// has closed it. It cannot reach that through TLS, and it would miss a connection
// that a proxy or a restarted host has forgotten without a word.
type conn struct {
	net.Conn // TLS, or the socket itself
	socket   syscall.Conn

	pingTimeout time.Duration
	heardAt     atomic.Pointer[time.Time]
	lastDeath   *atomic.Pointer[time.Time] // of any connection of this client
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	now := time.Now()
	c.heardAt.Store(&now)
	return n, err
}

// SyscallConn fails for a dead connection, and go-redis then takes another.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	heardAt := c.heardAt.Load()
	if heardAt == nil || time.Since(*heardAt) < suspectAfter {
		return c.socket.SyscallConn()
	}
	// Connections that rested together die together. Testing each in turn would
	// multiply a caller's wait.
	if death := c.lastDeath.Load(); death != nil && death.After(*heardAt) {
		return nil, errDiedIdle
	}
	if c.ping() != nil {
		now := time.Now()
		c.lastDeath.Store(&now)
		return nil, errDiedIdle
	}
	return c.socket.SyscallConn()
}

// ping takes any answer for a sign of life. One that is too late costs only a
// new connection.
func (c *conn) ping() error {
	if err := c.SetDeadline(time.Now().Add(c.pingTimeout)); err != nil {
		return err
	}
	if _, err := c.Write([]byte("*1\r\n$4\r\nPING\r\n")); err != nil {
		return err
	}
	if _, err := bufio.NewReaderSize(c, 256).ReadSlice('\n'); err != nil {
		return err
	}
	return c.SetDeadline(time.Time{})
}
