package app

import (
	"fmt"
	"os"
	"strings"
)

const usage = `Usage: PROGRAM [COMMAND]

Settings come from the environment, then from .env. With none, PROGRAM starts a
private Postgres and Redis, and keeps their data in .lastcall.

Exit status: 0 done or stopped by a signal, 1 failed, 2 bad settings or usage.

Commands:
  run                      run the services in SERVICES until a signal (the default)
  supervise                run as a child of a parent that holds the sockets and can reload it
  reload                   have supervise roll to the binary now at its path, and wait for that
  dev                      supervise, and rebuild when a file is saved
  migrate                  apply the pending migrations
  migrate status           show which are applied
  migrate new NAME         create the next migration's file
  migrate down [--yes]     undo the program's last migration, after asking
  status [--json]          show instances, queues and the last shutdowns
  enqueue [--queue Q] TYPE [JSON]
                           enqueue a task, and print its ID
  jobs list [FILTER] [--limit N] [--after NEXT] [--json]
                           list jobs, 50 unless told
  jobs failures [FILTER] [--json]
                           group the failed jobs by type and error
  jobs show ID [--json]    show all that is known of a job
  jobs retry|cancel ID... [--status S] [--json]
                           act on these jobs, if they are still in that state
  jobs retry|cancel FILTER [--yes] [--json]
                           act on all that match, after asking
  health                   exit 0 if this machine's process is ready, and its servers and checks are up
  exec -- COMMAND [ARG...] run a command with the private servers in its environment
  config                   print the settings in force, with secrets masked
  version                  print the version
  help                     print this

A FILTER is any of --status, --type, --queue, --tenant, --key, --error, --kind,
--parent and --blocks order. A status is waiting, scheduled, retrying, pending (those
three), running, failed, completed or cancelled. Unless told, retry takes the failed
and cancel the pending.
`

func isHelp(arg string) bool { return arg == "-h" || arg == "--help" || arg == "-help" }

// help prints lastcall's part before it runs setup, which may hang or exit.
func (c *command) help() error {
	if _, err := fmt.Print(strings.ReplaceAll(usage, "PROGRAM", programName())); err != nil {
		return err
	}
	a, err := c.declarations()
	if len(a.commands) > 0 {
		fmt.Printf("\nCommands of %s:\n", programName())
	}
	for _, own := range a.commands {
		fmt.Printf("  %-24s %s\n", own.name, own.summary)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr)
		printError(incomplete(err))
	}
	return nil
}
