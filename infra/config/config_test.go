package config_test

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/infra/config"
)

// load runs Load in an empty folder, with only these variables and this .env.
func load(t *testing.T, dotenv string, vars ...string) (config.Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile(".env", []byte(dotenv), 0o600); err != nil {
		t.Fatal(err)
	}
	defer replaceEnvironment(os.Environ())
	replaceEnvironment(vars)
	return config.Load()
}

func replaceEnvironment(pairs []string) {
	os.Clearenv()
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		os.Setenv(name, value)
	}
}

const servers = "DATABASE_URL=postgres://db/app\nREDIS_ADDR=redis:6379\n"

func TestInferredSettings(t *testing.T) {
	for _, c := range []struct{ dotenv, vars, want string }{
		{"", "", "APP_ENV=development APP_HOST=127.0.0.1 APP_PORT=8080 ADMIN_ADDR=127.0.0.1:8081 LOG_FORMAT=text"},
		{servers, "", "APP_ENV=production APP_HOST= ADMIN_ADDR= LOG_FORMAT=json SHUTDOWN_GRACE_PERIOD=0s"},
		{"", "SERVICES=worker", "ADMIN_ADDR="},
		{"", "PORT=5000", "APP_PORT=5000 ADMIN_ADDR=127.0.0.1:5001"},
		{"", "PORT=5000 APP_PORT=090", "APP_PORT=90"},
		{"", "PORT=5000 APP_PORT=tcp://10.0.0.1:80", "APP_PORT=5000"},
		{"", "API_SHUTDOWN_TIMEOUT= WORKER_QUEUES=", "API_SHUTDOWN_TIMEOUT=10s WORKER_QUEUES=critical:6,default:3,low:1"},
		{`SERVICES=" Worker , API,"` + "\nWORKER_QUEUES=b, a : 2", "", "SERVICES=worker,api WORKER_QUEUES=a:2,b:1"},
		{"WORKER_QUEUES=a:b:1,Mail\nWORKER_QUEUE_LIMITS= a:b : 2 , Mail:05,", "", "WORKER_QUEUE_LIMITS=Mail:5,a:b:2"},
		{"APP_PORT=1\nWORKER_CONCURRENCY=2", "APP_PORT=3 WORKER_CONCURRENCY=", "APP_PORT=3 WORKER_CONCURRENCY=2"},
		{"\uFEFFapp_port=1\r\n\r\nexport LOG_LEVEL=DEBUG\r\n", "", "APP_PORT=1 LOG_LEVEL=DEBUG"},
		{"API_TOKEN= # set me\nDATA_DIR=a#b # c # d\nREDIS_CA_FILE='x # $Y' # z", "", "API_TOKEN= DATA_DIR=a#b"},
		{"SUB=b\nDATA_DIR=$HOME/${SUB}", "HOME=/a", "DATA_DIR=/a/b"},
		{servers, "DYNO=web.1", "WORKER_SHUTDOWN_TIMEOUT=28s API_SHUTDOWN_TIMEOUT=10s SHUTDOWN_DELAY=0s"},
		{servers, "KUBERNETES_SERVICE_HOST=k", "WORKER_SHUTDOWN_TIMEOUT=28s SHUTDOWN_DELAY=5s SHUTDOWN_GRACE_PERIOD=30s"},
		{servers, "KUBERNETES_SERVICE_HOST=k WORKER_SHUTDOWN_TIMEOUT=2m SHUTDOWN_DELAY=0", "WORKER_SHUTDOWN_TIMEOUT=2m0s SHUTDOWN_DELAY=0s"},
		{servers, "SHUTDOWN_GRACE_PERIOD=8s SHUTDOWN_DELAY=5s", "WORKER_SHUTDOWN_TIMEOUT=6s SHUTDOWN_DELAY=3s API_SHUTDOWN_TIMEOUT=3s"},
	} {
		cfg, err := load(t, c.dotenv, strings.Fields(c.vars)...)
		for _, want := range strings.Fields(c.want) {
			if err != nil || !strings.Contains("\n"+cfg.String(), "\n"+want+"\n") {
				t.Errorf("%q with %q: want %s, got %v\n%v", c.vars, c.dotenv, want, err, cfg)
			}
		}
	}
}

func TestDevelopmentIsNeverInferredWhenDeployed(t *testing.T) {
	for _, sign := range []string{
		"KUBERNETES_SERVICE_HOST=k", "DYNO=web.1", "NOTIFY_SOCKET=/run/n", "APP_HOST=0.0.0.0",
		"K_SERVICE=s", "FLY_MACHINE_ID=m", "AWS_EXECUTION_ENV=AWS_ECS_FARGATE",
	} {
		if _, err := load(t, "", sign); err == nil || !strings.Contains(err.Error(), "DATABASE_URL: is required") {
			t.Errorf("%s: %v", sign, err)
		}
	}
}

func TestEveryMistakeIsNamedAndNoValueRepeated(t *testing.T) {
	bad := []string{
		"API_SHUTDOWN_TIMEOUT=30", "WORKER_SHUTDOWN_TIMEOUT=-1s", "WORKER_CONCURRENCY=hunter2", "APP_ENV=hunter2", "PORT=70000",
		"REDIS_ADDR=redis://:hunter2@host:1", "WORKER_QUEUES=a:0", "LOG_LEVEL=hunter2", "LOG_FORMAT=xml", "SHUTDOWN_GRACE_PERIOD=1s",
	}
	_, err := load(t, "", bad...)
	for _, pair := range bad {
		if name, _, _ := strings.Cut(pair, "="); err == nil || !strings.Contains(err.Error(), name+":") {
			t.Errorf("%s is not named in: %v", name, err)
		}
	}
	_, dotenvErr := load(t, "A=1\nAPI_TOKEN='hunter2\nB=2\n")
	_, dollarErr := load(t, "API_TOKEN=hunter2$SHORT")
	if text := err.Error() + dotenvErr.Error() + dollarErr.Error(); strings.Contains(text, "hunter2") || !strings.Contains(text, "line 2") {
		t.Error(text)
	}
}

func TestSecretsAreMasked(t *testing.T) {
	for _, url := range []string{
		"postgres://u:hunter2@h/d", "postgres://h/d?password=hunter2", "host=h password=hunter2", "postgres://u:1/hunter2@h/d",
		"redis://hunter2@h", "redis://:hunter2#x@h", "u:hunter2@h", "postgres://h/d?oauth_client_secret=hunter2",
	} {
		if text := (config.Config{DatabaseURL: url, RedisURL: url, RedisPassword: "hunter2", APIToken: "hunter2"}).String(); strings.Contains(text, "hunter2") {
			t.Errorf("%s shows in:\n%s", url, text)
		}
	}
}

func TestReadTakesAProgramsOwnSettings(t *testing.T) {
	t.Setenv("MAIL_FROM", " a@example.com ")
	t.Setenv("MAIL_WAIT", "")
	var s struct {
		MailFrom string        `split_words:"true"`
		Wait     time.Duration `envconfig:"MAIL_WAIT" default:"3s"`
		Key      string        `envconfig:"MAIL_KEY" required:"true"`
	}
	if err := config.Read(&s); err == nil || !strings.Contains(err.Error(), "MAIL_KEY") || s.MailFrom != "a@example.com" || s.Wait != 3*time.Second {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestReadIsSafeForParallelTests(t *testing.T) {
	t.Setenv("MAIL_KEY", "k")
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			for range 100 {
				var s struct {
					Key string `envconfig:"MAIL_KEY"`
				}
				if err := config.Read(&s); err != nil || s.Key != "k" {
					t.Error(s, err)
					return
				}
			}
		})
	}
	readers.Wait()
}

func TestTheManualAndTheExampleHaveEverySetting(t *testing.T) {
	names := func(pattern, text string) (list string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			list += m[1] + " "
		}
		return list
	}
	want := names(`(?m)^(\w+)=`, config.Defaults().String())
	for file, pattern := range map[string]string{"../../.env.example": `(?m)^# ([A-Z_]+)=`, "../../docs/configuration.md": "(?m)^\\| `([A-Z_]+)`"} {
		text, err := os.ReadFile(file)
		if got := names(pattern, string(text)); err != nil || got != want {
			t.Errorf("%s (%v) has\n%s\nand the settings are\n%s", file, err, got, want)
		}
	}

	example, _ := os.ReadFile("../../.env.example")
	cfg, err := load(t, regexp.MustCompile(`(?m)^# ([A-Z_]+=)`).ReplaceAllString(string(example), "$1"))
	for line := range strings.Lines(config.Defaults().String()) {
		if !strings.HasSuffix(line, "=\n") && (err != nil || !strings.Contains(cfg.String(), line)) {
			t.Errorf("the example, uncommented, lacks the default %s%v", line, err)
		}
	}
}
