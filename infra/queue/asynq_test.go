package queue

import (
	"crypto/sha1"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// If an upgrade of asynq fails this test, compare its source with lua/, then update.
func TestAsynqIsAsExpected(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/hibiken/asynq").Output()
	if err != nil {
		t.Fatal(err)
	}
	read := func(file string) string {
		text, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/" + file)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}

	hashes := map[string]string{}
	for _, m := range regexp.MustCompile("(?s)var (\\w+)Cmd = redis.NewScript\\(`(.*?)`\\)").FindAllStringSubmatch(read("internal/rdb/rdb.go"), -1) {
		hashes[m[1]] = fmt.Sprintf("%x", sha1.Sum([]byte(m[2])))
	}
	for name, want := range map[string]string{
		"enqueue": shaEnqueue, "enqueueUnique": shaEnqueueUnique, "schedule": shaSchedule, "scheduleUnique": shaScheduleUnique,
		"dequeue": shaDequeue, "done": shaDone, "doneUnique": shaDoneUnique, "markAsComplete": shaComplete,
		"markAsCompleteUnique": shaCompleteUnique, "requeue": shaRequeue, "retry": shaRetry, "archive": shaArchive,
		"forward": shaForward, "listLeaseExpired": shaListExpired,
	} {
		if hashes[name] != want {
			t.Errorf("asynq's script %s has changed", name)
		}
	}

	for file, facts := range map[string][]string{
		"internal/rdb/rdb.go":        {"LeaseDuration = 30 * time.Second", "statsTTL = 90 * 24 * time.Hour", "r.client.ZAddXX("},
		"internal/base/base.go":      {`"asynq:{"`, `"asynq:queues"`, `"asynq:servers"`, `"t:"`, `"g:"`},
		"internal/proto/asynq.proto": {"error_msg = 7", "timeout = 8", "deadline = 9", "last_failed_at = 11", "headers = 15", "queues = 5"},
	} {
		for _, fact := range facts {
			if !strings.Contains(read(file), fact) {
				t.Errorf("asynq's %s no longer has %s", file, fact)
			}
		}
	}
}

func TestTheRehearsalAlwaysPassesTheKnownAsynq(t *testing.T) {
	for range 200 {
		if err := rehearse(); err != nil {
			t.Fatal(err)
		}
	}
}

func BenchmarkRehearsal(b *testing.B) {
	for b.Loop() {
		if err := rehearse(); err != nil {
			b.Fatal(err)
		}
	}
}
