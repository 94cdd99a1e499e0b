// Package queue is asynq's storage in Redis, made quick and hard to break. It
// is the one package that knows asynq's keys.
//
// asynq is given a Redis client that recognises its scripts by their hashes.
// A [Client] sends the enqueues of many goroutines in one call, and a [Broker]
// does the same for a worker's fetches and acknowledgements. [CheckAsynq] makes
// sure that the scripts are the known ones. What is stored is what asynq stores,
// so stock clients, servers and tools share the queues.
package queue

import (
	"embed"
	"errors"
	"strings"
	"unsafe"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"
)

// The SHA-1 of each script of asynq v0.26.0 that this package stands in for.
const (
	shaEnqueue        = "98d28b42650870a743450ffda9791e9e19c6991b"
	shaEnqueueUnique  = "297b3f9abfd963a3316434ef9d88fc5bf8a7ddc3"
	shaSchedule       = "8ce6b38a99b73194585c251eb3c2a89559f37a87"
	shaScheduleUnique = "e9b8aa859a976a1fce09eaf723b4fccd02ba799e"
	shaDequeue        = "a8153319360adc71cdc370107f8ab9786f204765"
	shaDone           = "1241eaa1c73409baaf1fea0c08d203a4911bda15"
	shaDoneUnique     = "a2631c71357a54b4c3e7450b1757e7f3f49d6c81"
	shaComplete       = "117dca952700588e559c7ace20b925096d587974"
	shaCompleteUnique = "ce6833ccce362a8c0ee53beee413341daf52e39c"
	shaRequeue        = "f34cbfd11d1fc8019af55b50c447fc68eb8b29e5"
	shaRetry          = "65fa409c88198a681c53e0892d8276eca0145694"
	shaArchive        = "9c3b1eb9947ce2ee5304ac013a0a365ec364fd2d"
	shaForward        = "522b1a6ae66fe79ea2f24a9af58798ab71879035"
	shaListExpired    = "16988a462595f6ee317be300951533b004f27f5c"
)

var knownScripts = []string{
	shaEnqueue, shaEnqueueUnique, shaSchedule, shaScheduleUnique, shaDequeue, shaDone, shaDoneUnique,
	shaComplete, shaCompleteUnique, shaRequeue, shaRetry, shaArchive, shaForward, shaListExpired,
}

// prefixOf is how the keys of a queue begin.
func prefixOf(queue string) string { return "asynq:{" + queue + "}:" }

func taskKey(queue, id string) string { return prefixOf(queue) + "t:" + id }

// queueOf returns the queue whose key of the given kind this is.
func queueOf(key, kind string) (string, bool) {
	rest, ok := strings.CutSuffix(key, "}:"+kind)
	return strings.TrimPrefix(rest, "asynq:{"), ok
}

// Fields of asynq's task message. A field appended to a protobuf message
// overrides an earlier one, so they can be set without decoding the rest.
const (
	fieldTimeout  = 8
	fieldDeadline = 9
	fieldHeaders  = 15
)

func appendHeader(msg []byte, name, value string) []byte {
	msg = protowire.AppendTag(msg, fieldHeaders, protowire.BytesType)
	msg = protowire.AppendVarint(msg, uint64(2+protowire.SizeBytes(len(name))+protowire.SizeBytes(len(value)))) //nolint:gosec // a length
	msg = protowire.AppendString(protowire.AppendTag(msg, 1, protowire.BytesType), name)
	return protowire.AppendString(protowire.AppendTag(msg, 2, protowire.BytesType), value)
}

// withTimeout gives a second to a message that has neither timeout nor
// deadline. A client writes that for a timeout under a second, and a server
// reads it as 30 minutes. ok is false if msg is not a message at all.
func withTimeout(msg string) (_ string, ok bool) {
	limited := false
	for rest := unsafe.Slice(unsafe.StringData(msg), len(msg)); len(rest) > 0; { //nolint:gosec // it only reads, and saves a copy of the payload
		field, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			return "", false
		}
		limited, rest = limited || field == fieldTimeout || field == fieldDeadline, rest[n:]
	}
	if !limited {
		msg += string(protowire.AppendVarint(protowire.AppendTag(nil, fieldTimeout, protowire.VarintType), 1))
	}
	return msg, true
}

// queuesOfServer reads the queues' names in the message by which an asynq
// server announces itself.
func queuesOfServer(msg []byte) (names []string) {
	const fieldQueues = 5 // a map, whose entries begin with the name
	for len(msg) > 0 {
		field, _, size := protowire.ConsumeField(msg)
		if size < 0 {
			break
		}
		if field == fieldQueues {
			entry, _ := protowire.ConsumeBytes(msg[1:])
			name, _ := protowire.ConsumeString(entry[min(1, len(entry)):])
			names = append(names, name)
		}
		msg = msg[size:]
	}
	return names
}

//go:embed lua
var lua embed.FS

// source joins files of the lua folder.
func source(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		file, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		text.Write(file)
	}
	return text.String()
}

// isOutage reports whether err may pass by itself: Redis did not answer, or
// said that it cannot serve just now.
func isOutage(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return err != nil
	}
	for _, sign := range []string{
		"LOADING", "READONLY", "BUSY", "OOM", "MISCONF", "MASTERDOWN", "NOREPLICAS", "NOAUTH", "WRONGPASS", "max number of clients",
	} {
		if strings.Contains(err.Error(), sign) {
			return true
		}
	}
	return false
}
