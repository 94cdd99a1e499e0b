package httpserver

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	frameData, frameReset, frameSettings, framePing, frameWindow = 0x0, 0x3, 0x4, 0x6, 0x8

	flagEndStream = 0x1
	shortLimit    = 1500 * time.Millisecond
	pastAllLimits = 2 * shortLimit // and silenceTime

	// These are blocks of headers for the path /, from HPACK's static table.
	getBlock, postBlock = "\x82\x86\x84", "\x83\x86\x84"
)

func frame(kind, flags byte, stream uint32, payload string) string {
	header := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind))
	return string(binary.BigEndian.AppendUint32(append(header, flags), stream)) + payload
}

func get(stream uint32) string {
	return frame(frameHeaders, flagEndHeaders|flagEndStream, stream, getBlock)
}

func post(stream uint32) string { return frame(frameHeaders, flagEndHeaders, stream, postBlock) }

// window is the setting of how much an answer may send unasked.
func window(size uint32) string { return "\x00\x04" + number(size) }

func number(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

// A rawClient speaks HTTP/2 frame by frame, and does nothing by itself.
type rawClient struct {
	net.Conn
	t *testing.T
}

func dialHTTP2(t *testing.T, s *Server, settings string) rawClient {
	c := rawClient{dial(t, s.listener.Addr().String()), t}
	c.send(preface, frame(frameSettings, 0, 0, settings))
	c.await(frameSettings, 0)
	return c
}

func (c rawClient) send(frames ...string) {
	c.t.Helper()
	if _, err := io.WriteString(c, strings.Join(frames, "")); err != nil {
		c.t.Fatal(err)
	}
}

func (c rawClient) next() (kind byte, stream uint32, payload string) {
	c.t.Helper()
	var header [frameHeaderSize]byte
	_, err := io.ReadFull(c, header[:])
	body := make([]byte, binary.BigEndian.Uint32(header[:])>>8)
	if err == nil {
		_, err = io.ReadFull(c, body)
	}
	if err != nil {
		c.t.Fatal("read a frame:", err)
	}
	return header[3], binary.BigEndian.Uint32(header[5:]), string(body)
}

// await returns the payload of the next such frame. It lets no GOAWAY pass.
func (c rawClient) await(wanted byte, on uint32) string {
	c.t.Helper()
	for {
		kind, stream, payload := c.next()
		if kind == wanted && stream == on {
			return payload
		}
		if kind == frameGoAway {
			c.t.Fatalf("got GOAWAY %q, and not frame %d on stream %d", payload, wanted, on)
		}
	}
}

func (c rawClient) awaitGoAway(last uint32) {
	c.t.Helper()
	if got, want := c.await(frameGoAway, 0), number(last)+number(0); got != want {
		c.t.Fatalf("got GOAWAY %q, want %q", got, want)
	}
}

func (c rawClient) awaitClose() {
	c.t.Helper()
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection was not closed")
	}
}

// startImpatient serves with short limits. drain returns at once.
func startImpatient(t *testing.T, handler http.HandlerFunc) (server *Server, drain func() <-chan bool) {
	options := Options{Handler: handler, Log: slog.New(slog.DiscardHandler), StallTimeout: shortLimit}
	server = New(t.Context(), listen(t, "127.0.0.1:0"), options)
	server.listener.headerTimeout = shortLimit
	var serving, draining sync.WaitGroup
	serving.Go(func() { _ = server.Serve() })
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
		draining.Wait()
	})
	return server, func() <-chan bool {
		drained := make(chan bool, 1)
		draining.Go(func() {
			server.StopAccepting(t.Context())
			serving.Wait()
			drained <- server.Drain(t.Context())
		})
		return drained
	}
}

func sayHi(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hi") }

func TestACallThatCrossesTheGoAwayIsServed(t *testing.T) {
	t.Parallel()
	server, drain := startImpatient(t, sayHi)
	c := dialHTTP2(t, server, "")
	c.send(get(1))
	c.await(frameData, 1)

	drained := drain()
	c.awaitGoAway(anyStream)
	c.send(get(3))
	c.await(frameData, 3)
	c.awaitGoAway(3)
	c.awaitClose()
	if !<-drained {
		t.Error("the drain did not finish")
	}
}

func TestPingsDoNotHoldUpTheDrain(t *testing.T) {
	t.Parallel()
	server, drain := startImpatient(t, sayHi)
	c := dialHTTP2(t, server, "")
	drained := drain()
	for giveUp := time.After(patience); ; {
		select {
		case <-drained:
			return
		case <-time.After(50 * time.Millisecond):
			_, _ = io.WriteString(c, frame(framePing, 0, 0, "12345678")) // it fails after the close
		case <-giveUp:
			t.Fatal("the drain did not finish")
		}
	}
}

func TestAQuietStreamOutlastsEveryLimitAndTheDrain(t *testing.T) {
	t.Parallel()
	server, drain := startImpatient(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(pastAllLimits):
			sayHi(w, r)
		case <-r.Context().Done():
		}
	})
	c := dialHTTP2(t, server, "")
	c.send(get(1))
	c.await(frameData, 1)
	c.send(get(3))
	drain()
	c.awaitGoAway(anyStream)
	c.await(frameData, 3)
}

func TestUnfinishedHeadersAreCutExceptInADrain(t *testing.T) {
	t.Parallel()
	begin := frame(frameHeaders, flagEndStream, 1, getBlock[:1])
	whole := begin + frame(frameContinuation, flagEndHeaders, 1, getBlock[1:])
	for name, sent := range map[string]int{"in a frame's header": 4, "in a frame": 9, "between frames": len(begin)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, drain := startImpatient(t, sayHi)
			cut := dialHTTP2(t, server, "")
			cut.send(whole[:sent])
			cut.awaitClose()

			slow := dialHTTP2(t, server, "")
			slow.send(whole[:sent])
			drain()
			slow.awaitGoAway(anyStream)
			time.Sleep(pastAllLimits)
			slow.send(whole[sent:])
			slow.await(frameData, 1)
		})
	}
}

func TestAStalledStreamIsCutAndItsConnectionLives(t *testing.T) {
	t.Parallel()
	results := make(chan error, 1)
	server, _ := startImpatient(t, func(w http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		if err == nil {
			_, err = w.Write(make([]byte, 1<<20))
		}
		<-r.Context().Done()
		results <- err
	})
	c := dialHTTP2(t, server, window(0))
	c.send(post(1))
	c.await(frameReset, 1)
	c.send(get(3))
	c.await(frameReset, 3)
	for _, stalled := range []string{"body", "answer"} {
		if err := <-results; !errors.Is(err, ErrStalled) {
			t.Errorf("for the %s the handler got %v", stalled, err)
		}
	}
}

func TestAnAnswerLeftInTheBufferIsCutToo(t *testing.T) {
	t.Parallel()
	server, _ := startImpatient(t, sayHi)
	c := dialHTTP2(t, server, window(0))
	c.send(get(1))
	c.await(frameReset, 1)
}

func TestAHandlersDeadlineReplacesTheLimitOfAStream(t *testing.T) {
	t.Parallel()
	server, _ := startImpatient(t, func(w http.ResponseWriter, r *http.Request) {
		control, late := http.NewResponseController(w), time.Now().Add(patience)
		if err := errors.Join(control.SetReadDeadline(late), control.SetWriteDeadline(late)); err != nil {
			t.Error(err)
		}
		_, _ = io.Copy(w, r.Body)
	})
	c := dialHTTP2(t, server, window(0))
	c.send(post(1))
	time.Sleep(pastAllLimits)
	c.send(frame(frameData, flagEndStream, 1, "late"))
	time.Sleep(pastAllLimits)
	c.send(frame(frameWindow, 0, 1, number(100)))
	if got := c.await(frameData, 1); got != "late" {
		t.Errorf("got %q", got)
	}
}

// The whole answer fits in the kernel's buffer, so to net/http the stream is over.
func TestTheDrainWaitsForAnAnswerThatIsNotSentYet(t *testing.T) {
	t.Parallel()
	const size = 256 << 10
	answered := make(chan struct{})
	server, drain := startImpatient(t, func(w http.ResponseWriter, _ *http.Request) {
		defer close(answered)
		_, _ = w.Write(make([]byte, size))
	})
	c := dialHTTP2(t, server, window(size))
	socket := server.listener.all()[0].Conn.(*net.TCPConn)
	_ = socket.SetWriteBuffer(4 * size)
	_ = server.listener.all()[0].SetWriteDeadline(time.Now().Add(patience))
	c.send(frame(frameWindow, 0, 0, number(size)), get(1))
	<-answered
	drain()
	time.Sleep(pastAllLimits)
	c.send(frame(frameWindow, 0, 0, number(size)))
	for got := 0; got < size; {
		if kind, _, payload := c.next(); kind == frameData {
			got += len(payload)
		}
	}
}

func TestAnIdleConnectionThatMakesWayIsToldSo(t *testing.T) {
	t.Parallel()
	socket := &scarceListener{Listener: listen(t, "127.0.0.1:0")}
	c := dialHTTP2(t, start(t, socket), "")
	c.send(get(1))
	c.awaitGoAway(1)
}

func TestAGoAwayGoesOnlyBetweenFrames(t *testing.T) {
	parts := []string{
		frame(frameSettings, 0, 0, ""),
		frame(frameHeaders, 0, 1, "a") + frame(frameContinuation, flagEndHeaders, 1, "b"),
		frame(frameData, 0, 1, get(5)),
	}
	var want []int
	all := ""
	for _, part := range parts {
		all += part
		want = append(want, len(all))
	}
	all += string(goAway(1))

	var got []int
	for cut := range len(all) + 1 {
		var f frames
		f.scan([]byte(all[:cut/2]))
		f.scan([]byte(all[cut/2 : cut]))
		if f.admitsGoAway() {
			got = append(got, cut)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("it may go at %v, want %v", got, want)
	}
}
