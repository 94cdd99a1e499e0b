package httpserver

import "encoding/binary"

// These are from RFC 9113.
const (
	preface         = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeaderSize = 9
	anyStream       = 1<<31 - 1

	frameHeaders      = 0x1
	framePushPromise  = 0x5
	frameGoAway       = 0x7
	frameContinuation = 0x9
	flagEndHeaders    = 0x4
)

// frames follows one direction of an HTTP/2 connection. It looks only at the
// header of each frame; net/http judges whether they are valid.
type frames struct {
	header  [frameHeaderSize]byte // of the current frame
	have    int                   // bytes of header
	payload int                   // bytes yet to come

	begun      bool   // a whole frame has passed
	inBlock    bool   // of HTTP headers, which may span frames
	lastStream uint32 // the highest that had headers
	goneAway   bool   // there was a GOAWAY
}

// scan takes the next bytes.
func (f *frames) scan(p []byte) {
	for len(p) > 0 {
		if f.have < frameHeaderSize {
			n := copy(f.header[f.have:], p)
			f.have += n
			p = p[n:]
			if f.have < frameHeaderSize {
				return
			}
			f.beginFrame()
		}
		n := min(f.payload, len(p))
		f.payload -= n
		p = p[n:]
		if f.payload == 0 {
			f.endFrame()
		}
	}
}

func (f *frames) beginFrame() {
	f.payload = int(binary.BigEndian.Uint32(f.header[:]) >> 8)
	switch f.header[3] {
	case frameHeaders, framePushPromise, frameContinuation:
		f.inBlock = true
		f.lastStream = max(f.lastStream, binary.BigEndian.Uint32(f.header[5:])&anyStream)
	case frameGoAway:
		f.goneAway = true
	}
}

func (f *frames) endFrame() {
	f.have = 0
	f.begun = true
	if f.header[4]&flagEndHeaders != 0 {
		f.inBlock = false
	}
}

// inHeaders reports whether the bytes so far end within headers, or may.
func (f *frames) inHeaders() bool { return f.inBlock || f.have > 0 && f.have < frameHeaderSize }

// admitsGoAway reports whether a GOAWAY may come next. It may not be the first
// frame, nor take back what an earlier one has said.
func (f *frames) admitsGoAway() bool { return f.begun && f.have == 0 && !f.inBlock && !f.goneAway }

// goAway is the frame that promises to serve no stream above last.
func goAway(last uint32) []byte {
	frame := [frameHeaderSize + 8]byte{2: 8, 3: frameGoAway} // on stream 0, with no error
	binary.BigEndian.PutUint32(frame[frameHeaderSize:], last)
	return frame[:]
}
