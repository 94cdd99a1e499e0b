package parent

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// A parent outlives many builds of its child. So fields may be added to these
// messages, but none may change its name or meaning.
type (
	// A report goes from a child to its parent.
	report struct {
		Listen    *address      `json:"listen,omitempty"`     // asks for a grant
		Ready     bool          `json:"ready,omitempty"`      // asks to be admitted
		WorstCase time.Duration `json:"worst_case,omitempty"` // of its drain
		Trial     time.Duration `json:"trial,omitempty"`      // how long it must first last beside another child
		Alive     bool          `json:"alive,omitempty"`      // for systemd's watchdog
		Stopping  bool          `json:"stopping,omitempty"`
		Withdrawn bool          `json:"withdrawn,omitempty"` // it has obeyed a leave
		Reason    string        `json:"reason,omitempty"`    // why, should it exit now
	}

	// An order goes from a parent to its child.
	order struct {
		Grant *grant `json:"grant,omitempty"`
		Admit bool   `json:"admit,omitempty"` // it may accept connections
		Dead  string `json:"dead,omitempty"`  // an instance
		Leave *leave `json:"leave,omitempty"`
	}

	address struct {
		Name string `json:"name"`
		Addr string `json:"addr"`
	}

	// A grant comes with a socket's descriptor, unless it has an error.
	grant struct {
		Error     string `json:"error,omitempty"`
		Activated bool   `json:"activated,omitempty"` // the socket is systemd's
	}

	// A leave comes just before the signal to stop.
	leave struct {
		Replaced bool     `json:"replaced,omitempty"` // another child serves in its place
		Last     []string `json:"last,omitempty"`     // the listeners that nobody will serve after it
	}
)

// What a child finds when it starts.
const (
	instanceVariable = "LASTCALL_INSTANCE"
	wireFD           = 3
	lifelineFD       = 4 // it only holds it
	binaryFD         = 5 // only if the binary is no longer at its path
)

// sendTimeout keeps a frozen peer, once its buffer is full, from freezing the sender.
const sendTimeout = time.Second

// A wire carries JSON and descriptors between two processes.
type wire struct {
	conn     *net.UnixConn
	decoder  *json.Decoder
	received []int // descriptors that have not been taken
}

// newWire returns one end, and the other as a file for a child.
func newWire() (*wire, *os.File, error) {
	syscall.ForkLock.RLock() // macOS cannot make the pair close-on-exec in one step
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far := os.NewFile(uintptr(pair[1]), "wire")
	near, err := openWire(pair[0])
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return near, far, nil
}

// openWire takes fd over.
func openWire(fd int) (*wire, error) {
	file := os.NewFile(uintptr(fd), "wire")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("not a Unix socket"), conn.Close())
	}
	w := &wire{conn: unixConn}
	w.decoder = json.NewDecoder(w)
	return w, nil
}

// send drops its error: the reader learns that the peer is gone.
func send[M report | order](w *wire, message M, descriptors ...int) {
	text, _ := json.Marshal(message) // it has only plain fields
	var rights []byte
	if len(descriptors) > 0 {
		rights = syscall.UnixRights(descriptors...)
	}
	_ = w.conn.SetWriteDeadline(time.Now().Add(sendTimeout))
	_, _, _ = w.conn.WriteMsgUnix(text, rights, nil)
}

func receive[M report | order](w *wire) (message M, err error) {
	err = w.decoder.Decode(&message)
	return message, err
}

// Read keeps the descriptors that come with the bytes. Package net makes them
// close-on-exec.
func (w *wire) Read(p []byte) (int, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	n, size, _, _, err := w.conn.ReadMsgUnix(p, control)
	if err != nil {
		return 0, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		descriptors, _ := syscall.ParseUnixRights(&message) // no other kind is sent
		w.received = append(w.received, descriptors...)
	}
	return n, err
}

// takeListener returns the socket that came with the latest grant.
func (w *wire) takeListener() (net.Listener, error) {
	if len(w.received) == 0 {
		return nil, errors.New("the socket did not arrive; this process may be out of descriptors")
	}
	// Unlike the File of a listener, such a file never puts the socket, which
	// other processes are using, into blocking mode.
	file := os.NewFile(uintptr(w.received[0]), "listener")
	defer file.Close()
	w.received = w.received[1:]
	return net.FileListener(file)
}
